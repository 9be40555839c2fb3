"""Writes gradplan/c.py, the C API for Python, from the public headers.

    python generate_binding.py C_COMPILER INCLUDE_FOLDER OUTPUT

What a parameter becomes follows from its type and from the rules of gradplan.h, so a new function
needs nothing here. HEAD says what the caller sees.
"""

import keyword
import re
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import pycparser
from pycparser import c_ast

HEAD = '''"""The C API, generated from its headers. `plan_NAME` is `NAME`, and `PLAN_NAME` too.

- A failure raises gradplan.Error at once. Objects are freed when nothing refers to them.
- A shape is a sequence, an array and its count are one list, and a struct may be a dict of the
  fields that differ from its default. A plan_function is a `Body`.
- In the place of a value, a number is a plan_scalar and None is PLAN_NONE.
- A dtype, a shape and their data are one row-major tensor of any library that speaks DLPack.
- `out_` arguments are returned, after the result if there is one.
"""

import ctypes
import enum
from collections.abc import Sequence
from typing import Any

from gradplan import calling
from gradplan.calling import Call, ErrorReport, Shape, Struct
from gradplan.values import Body as Body
from gradplan.values import Entry as Entry
from gradplan.values import Graph as Graph
from gradplan.values import Handle
from gradplan.values import Operand as Operand
from gradplan.values import Value as Value
'''

SKIPPED_HEADERS = {"host.h"}  # the allocator, pool and slots are a C program's business
WRITTEN_BY_HAND = {"plan_value", "plan_shape", "plan_error", "plan_graph", "plan_entry"}
CLASS_NAMES = {"plan_t": "Plan", "plan_error": "ErrorReport"}
SCALARS = {
    "_Bool": ("c_bool", "bool"),
    "char": ("c_char", "bytes"),
    "double": ("c_double", "float"),
    "float": ("c_float", "float"),
    "int": ("c_int", "int"),
    "size_t": ("c_size_t", "int"),
    **{f"{u}int{n}_t": (f"c_{u}int{n}", "int") for u in ("", "u") for n in (8, 16, 32, 64)},
}


@dataclass
class Declared:
    """A parameter, a field or a result."""

    name: str
    base: str  # a type's name, or for a function, the Python that makes its ctypes type
    stars: int = 0
    const: bool = False
    length: str = ""  # of an array in a struct


@dataclass
class Wrapper:
    """The parts of one Python function."""

    params: list[str] = field(default_factory=list)
    before: list[str] = field(default_factory=list)
    args: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    results: list[tuple[str, str]] = field(default_factory=list)  # expressions, with their types


def class_name(name: str) -> str:
    return CLASS_NAMES.get(name, name.removeprefix("plan_").title().replace("_", ""))


def identifier(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) or name in ("call", "result") else name


@cache
def lines_of(path: str) -> list[str]:
    return Path(path).read_text().splitlines()


def comment_above(node: Any) -> str:
    """The comment of the group of declarations that `node` is in."""
    comment: list[str] = []
    for line in reversed(lines_of(node.coord.file)[: node.coord.line - 1]):
        if line.startswith("//"):
            comment.insert(0, line[2:].strip())
        elif comment or not line:
            break
    return "\n".join(comment)


class Binding:
    def __init__(self, nodes: list[Any]) -> None:
        self.kinds = {"plan_value": "struct"}  # enum, struct, handle or function, by type's name
        self.functions = {node.name for node in nodes if isinstance(node, c_ast.Decl)}
        self.results: dict[str, str] = {}  # the type that each function so far returns
        self.lines = [HEAD]
        for node in nodes:
            if isinstance(node, c_ast.Typedef):
                self.add_type(node.name, node.type)
        for node in nodes:
            if isinstance(node, c_ast.Decl) and isinstance(node.type, c_ast.FuncDecl):
                self.add_function(node)

    # ---- Types ----

    def declared(self, name: str, node: Any) -> Declared:
        found = Declared(name, "")
        while not found.base:
            if isinstance(node, c_ast.ArrayDecl):
                found.length = node.dim.value
            elif isinstance(node, c_ast.PtrDecl):
                found.stars += 1
            elif isinstance(node, c_ast.FuncDecl):
                found.base = f"ctypes.CFUNCTYPE({self.signature(node)})"
                self.kinds[found.base] = "function"
            else:
                found.const = "const" in node.quals
                found.base = getattr(node.type, "name", None) or node.type.names[-1]
            node = node.type
        return found

    def params(self, function: Any) -> list[Declared]:
        return [self.declared(p.name, p.type) for p in function.args.params if p.name]

    def signature(self, function: Any) -> str:
        return ", ".join(
            map(self.ctype, [self.declared("", function.type), *self.params(function)])
        )

    def ctype(self, d: Declared, fewer_stars: int = 0) -> str:
        stars, kind = d.stars - fewer_stars, self.kinds.get(d.base)
        if kind == "function":
            text, stars = class_name(d.base) if d.base.isidentifier() else d.base, stars - 1
        elif stars and (d.base in ("void", "char") or kind == "handle"):
            is_text = d.base == "char" and d.const
            text, stars = "ctypes.c_char_p" if is_text else "ctypes.c_void_p", stars - 1
        elif kind == "struct":
            text = class_name(d.base)
        else:
            scalar = "int" if kind == "enum" else d.base
            text = "None" if scalar == "void" else f"ctypes.{SCALARS[scalar][0]}"
        text = "ctypes.POINTER(" * stars + text + ")" * stars
        return f"{text} * {d.length}" if d.length else text

    def add_type(self, name: str, node: Any) -> None:
        inner, title = node.type, class_name(name)
        if isinstance(node, c_ast.FuncDecl):
            self.kinds[name] = "function"
            lines = [f"{title} = ctypes.CFUNCTYPE({self.signature(node)})"]
        elif isinstance(inner, c_ast.Enum):
            self.kinds[name] = "enum"
            values = {e.name.removeprefix("PLAN_"): e.value.value for e in inner.values.enumerators}
            lines = [
                f"class {title}(enum.IntEnum):",
                *(f"    {k} = {v}" for k, v in values.items()),
            ]
            lines += [f"{key}: {title} = {title}.{key}" for key in values]
        elif inner.decls is None:
            self.kinds[name] = "handle"
            lines = [f"class {title}(Handle):", f'    """A {name}."""']
        else:
            self.kinds[name] = "struct"
            fields = [self.declared(member.name, member.type) for member in inner.decls]
            lines = [f"class {title}(Struct):", "    _fields_ = ("]
            lines += [*(f'        ("{d.name}", {self.ctype(d)}),' for d in fields), "    )"]
            if f"{name}_default" in self.functions:
                lines += [f"    default = staticmethod(lambda: _{name}_default())"]
        if name not in WRITTEN_BY_HAND:
            self.lines += ["", *lines]

    def freer(self, handle: str) -> str | None:
        stem = "plan" if handle == "plan_t" else handle
        names = f"{stem}_free", f"{stem}_close", f"{stem.removesuffix('_model')}_close"
        return next((name for name in names if name in self.functions), None)

    # ---- Functions ----

    def annotation(self, base: str) -> str:
        """Of an argument that is passed by value."""
        special = {"plan_value": "Operand", "plan_shape": "Sequence[int]", "char": "str"}
        if base in special:
            return special[base]
        if base in SCALARS:
            return SCALARS[base][1]
        return "int" if self.kinds.get(base) == "enum" else "Any"

    def converted(self, d: Declared, expression: str) -> tuple[str, str]:
        """A result that is no handle as Python's, and its type."""
        if d.base == "char":
            return f"calling.{'from' if d.const else 'take'}_text({expression})", "str"
        if d.base == "plan_value":
            return f"call.own({expression})", "Value"
        if d.base == "plan_shape":
            return f"calling.from_shape({expression})", "tuple[int, ...]"
        if self.kinds.get(d.base) == "struct":
            return f"call.result({expression})", class_name(d.base)
        if self.kinds.get(d.base) == "enum":
            return f"{class_name(d.base)}({expression})", class_name(d.base)
        return expression, SCALARS.get(d.base, ("", "int"))[1]

    def add_out(self, w: Wrapper, d: Declared, is_list: bool) -> None:
        if is_list:  # as long as a list or a function among the arguments, less what is not set
            w.args.append(f"{d.name} := (Value * call.room)()")
            w.results.append((f"call.values({d.name})", "list[Value]"))
        else:
            w.args.append(f"{d.name} := {self.ctype(d, 1)}()")
            is_struct = self.kinds.get(d.base) == "struct"
            w.results.append(self.converted(d, d.name if is_struct else f"{d.name}.value"))

    def add_array(self, w: Wrapper, d: Declared, name: str) -> None:
        w.params.append(f"{name}: Sequence[{self.annotation(d.base)}]")
        w.args.append(f"{name}_array := call.array({self.ctype(d, 1)}, {name})")
        if not d.const:  # it is written too
            each, kind = self.converted(d, "each")
            w.results.append((f"[{each} for each in {name}_array]", f"list[{kind}]"))

    def add_argument(self, w: Wrapper, d: Declared, name: str, function: str) -> None:
        kind, annotation, arg = self.kinds.get(d.base), self.annotation(d.base), name
        if kind == "handle":
            annotation = f"{class_name(d.base)} | None"
        elif kind == "function":
            arg = f"call.callback({self.ctype(d)}, {name})"
        elif d.base == "char":
            annotation, arg = "Any", f"call.text({name})"
        elif d.base == "void":
            arg = f'call.tensor({name}, "{name}", {not d.const})[2]'
        elif d.base in ("plan_value", "plan_shape"):
            arg = f"call.{d.base.removeprefix('plan_')}({name})"
        elif kind == "struct":
            default = f"{function}_options_default"  # AdamW's are Adam's struct
            own = f", _{default}" if self.results.get(default) == d.base else ""
            arg = f"call.struct({class_name(d.base)}, {name}{own})"
        w.params.append(f"{name}: {annotation}")
        w.args.append(arg)

    def wrap(self, function: str, result: Declared, params: list[Declared]) -> Wrapper:
        w, rest = Wrapper(), list(params)
        arrays: list[str] = []  # those that the next count is of
        while rest:
            d = rest.pop(0)
            name, kind = identifier(d.name), self.kinds.get(d.base)
            counted = bool(rest) and rest[0].base == "size_t" and rest[0].name.endswith("count")
            if d.base == "plan_error":
                w.args.append("err := ErrorReport()")
            elif d.name == "context":
                w.args.append("None")
            elif d.base == "size_t" and d.name.endswith("count") and arrays:
                w.args.append(f"calling.shared_length({', '.join(arrays)})")
                arrays = []
            elif [p.base for p in [d, *rest[:2]]] == ["plan_dtype", "plan_shape", "void"]:
                data, rest = rest[1], rest[2:]
                w.params.append(f"{data.name}: Any")
                w.args.append(f'*call.tensor({data.name}, "{data.name}", {not data.const})')
            elif d.name.startswith("out_") and rest and rest[0].name == "capacity":
                rest.pop(0)  # the function says how many there are
                w.before.append(f"capacity = _{function}({', '.join(w.args)}, None, 0)")
                w.args += [f"{name} := ({self.ctype(d, 1)} * capacity)()", "capacity"]
                each, each_type = self.converted(d, "each")
                w.results.append((f"[{each} for each in {name}]", f"list[{each_type}]"))
                result.base = "void"
            elif d.name.startswith("out_") and d.base != "void":
                self.add_out(w, d, d.base == "plan_value" and result.base == "plan_status")
            elif d.stars > (kind in ("handle", "function") or d.base in ("char", "void")) and (
                counted or kind != "struct" or d.base == "plan_value"
            ):
                self.add_array(w, d, name)
                arrays.append(name)
            else:
                self.add_argument(w, d, name, function)
                arrays = []
        return w

    def add_result(self, w: Wrapper, function: str, result: Declared, has_err: bool) -> None:
        if has_err and (result.stars or result.base == "plan_status"):
            w.after.append(f"call.check({'not ' if result.stars else ''}result, err)")
        elif result.base in ("plan_status", "plan_value"):
            w.after.append(f"call.check_graph({'result' if result.base == 'plan_status' else ''})")
        if self.kinds.get(result.base) == "handle":
            freer, title = self.freer(result.base), class_name(result.base)
            owned = freer and not result.const and (has_err or function.endswith("_new"))
            free = f", _{freer}" if owned else ""
            w.results.insert(0, (f"call.handle({title}, result{free})", title))
        elif result.stars or result.base not in ("void", "plan_status"):
            w.results.insert(0, self.converted(result, "result"))
        if function == "plan_state_borrow":
            w.after.append("assert state is not None\n    state.kept[name] = call.kept")

    def add_function(self, node: Any) -> None:
        result, params = self.declared("", node.type.type), self.params(node.type)
        self.results[node.name] = result.base
        has_err = any(d.base == "plan_error" for d in params)
        may_wait = has_err or any(
            self.kinds.get(d.base) == "handle" and d.base not in WRITTEN_BY_HAND for d in params
        )
        library = "calling.without_gil" if may_wait else "calling.holding_gil"
        declaration = f'calling.declare({library}, "{node.name}", {self.signature(node.type)})'
        self.lines += ["", f"_{node.name}: Any = {declaration}"]
        if re.search("_(free|close)$", node.name):
            return

        w = self.wrap(node.name, result, params)
        self.add_result(w, node.name, result, has_err)
        names = [param.split(":")[0] for param in w.params]
        for i in reversed(range(len(names))):
            if not names[i].endswith("options"):
                break
            w.params[i] += " = None"
        expressions, types = (", ".join(r[i] for r in w.results) or "None" for i in (0, 1))
        returns = f"tuple[{types}]" if len(w.results) > 1 else types
        name = identifier(node.name.removeprefix("plan_"))
        body = [repr(comment_above(node)), f"call = Call({', '.join(names)})", *w.before]
        body += [f"result = _{node.name}({', '.join(w.args)})", *w.after, f"return {expressions}"]
        self.lines += [f"def {name}({', '.join(w.params)}) -> {returns}:"]
        self.lines += [f"    {line}" for line in body]


def main() -> None:
    compiler, include, output = sys.argv[1:]
    flags = ["-E", "-std=c11", "-D__attribute__(x)=", "-D__extension__=", f"-I{include}"]
    text = subprocess.check_output([compiler, *flags, f"{include}/gradplan.h"], text=True)
    nodes = [
        node
        for node in pycparser.CParser().parse(text).ext
        if node.coord.file.startswith(include) and Path(node.coord.file).name not in SKIPPED_HEADERS
    ]
    Path(output).write_text("\n".join(Binding(nodes).lines) + "\n")


if __name__ == "__main__":
    main()
