"""libgradplan over ctypes, with the structs and signatures read from its headers."""

import ctypes
import re
from functools import cache
from pathlib import Path

import torch

HEADERS = Path(__file__).resolve().parents[2] / "frontend/include/gradplan"
CORE = ["types", "graph", "plan", "state", "grad"]
CHECKED = ["ops", "movement", "random", "window", "nn", "loss", "optim"]

DTYPES = [
    *(torch.float32, torch.float64, torch.int32, torch.int64),
    *(torch.uint8, torch.bool, torch.float16, torch.bfloat16),
    *(torch.int8, torch.int16, torch.uint16, torch.uint32, torch.uint64),
]
SCALARS = {
    "void": None,
    "bool": ctypes.c_bool,
    "char": ctypes.c_char,
    "int": ctypes.c_int,
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
    "double": ctypes.c_double,
}


@cache
def c_string(text):
    """Feeds and fetches point to their names, so the bytes are kept."""
    return text.encode()


class Library:
    """`lib.conv(x, "name", 8, [3], {"stride": [2]})` calls plan_conv.

    Lists become shapes or arrays, dicts become options, None is NULL or PLAN_NONE, and a number in
    the place of a value is a plan_scalar of `lib.graph`.
    """

    def __init__(self, path):
        self.dll = ctypes.CDLL(str(path))
        self.types = dict(SCALARS)
        self.constants = {"PLAN_MAX_RANK": 8}
        self.signatures = {}
        self.uncalled = set()
        self.graph = None
        for header in CORE + CHECKED:
            self.read_header(header)

    def read_header(self, header):
        text = re.sub(r"//.*|#.*", "", (HEADERS / f"{header}.h").read_text())
        for name, body in re.findall(r"typedef enum (\w+) [A-Z_ ]*{(.*?)}", text, re.S):
            self.types[name] = ctypes.c_int
            self.constants |= {k: int(v) for k, v in re.findall(r"(\w+) = (\d+)", body)}
        for name, body in re.findall(r"typedef struct (\w+) {(.*?)}", text, re.S):
            fields = [field for line in body.split(";")[:-1] for field in self.fields(line)]
            self.types[name] = type(name, (ctypes.Structure,), {"_fields_": fields})
        for result, name, args in re.findall(r"PLAN_API ([^;(]*?)(\w+)\((.*?)\);", text, re.S):
            self.signatures[name] = (result, [] if args == "void" else args.split(","))
            if header in CHECKED and not name.endswith("_default"):
                self.uncalled.add(name)

    def ctype(self, declaration):
        base = declaration.replace("const", " ").replace("*", " ").split()[0]
        if "*" not in declaration:
            return self.types[base]
        return ctypes.c_char_p if base == "char" else ctypes.c_void_p

    def fields(self, line):
        if pointer := re.search(r"\*(\w+)", line):
            return [(pointer[1], self.ctype(line))]
        names = re.findall(r"(\w+)(?:\[(\w+)\])?", line)[1:]
        ctype = self.ctype(line)
        return [(k, ctype * int(self.constants.get(n, n)) if n else ctype) for k, n in names]

    def convert(self, value, ctype):
        if isinstance(value, torch.dtype):
            return DTYPES.index(value)
        if isinstance(value, str):
            return self.constants.get(value, c_string(value))
        if ctype is self.types["plan_shape"] and not isinstance(value, ctype):
            return ctype(len(value), (ctypes.c_int64 * 8)(*value))
        if ctype is self.types["plan_value"] and not isinstance(value, ctype):
            return ctype() if value is None else self.scalar(self.graph, value)
        return value

    def fill(self, struct, settings):
        for key, value in settings.items():
            if isinstance(value, dict):
                self.fill(getattr(struct, key), value)
            else:
                setattr(struct, key, self.convert(value, dict(struct._fields_)[key]))
        return struct

    def argument(self, value, declaration, function):
        if self.ctype(declaration) is not ctypes.c_void_p:
            return self.convert(value, self.ctype(declaration))
        base = declaration.replace("const", " ").split()[0]
        if isinstance(value, dict):
            base = "plan_adamw_options" if function == "plan_adamw" else base
            value = self.fill(getattr(self, f"{base[5:]}_default")(), value)
        if isinstance(value, list):
            return (self.types[base] * len(value))(*value)
        return ctypes.byref(value) if isinstance(value, ctypes.Structure) else value

    def __getattr__(self, short_name):
        name = "plan_" + short_name.rstrip("_")
        result, declarations = self.signatures[name]
        function = getattr(self.dll, name)
        function.restype = self.ctype(result)
        function.argtypes = [self.ctype(declaration) for declaration in declarations]

        def call(*args):
            self.uncalled.discard(name)
            pairs = zip(args, declarations, strict=True)
            return function(*[self.argument(value, text, name) for value, text in pairs])

        return call

    def values(self, count):
        return (self.types["plan_value"] * count)()


class Program:
    """One entry of a new graph, which takes and gives torch tensors."""

    def __init__(self, lib, backend):
        self.lib, self.backend = lib, backend
        self.graph = lib.graph = lib.graph_new()
        self.entry = lib.entry_new(self.graph)
        self.err = lib.types["plan_error"]()
        self.inputs, self.outputs = {}, {}
        self.plan = self.state = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.lib.state_free(self.state)
        self.lib.free(self.plan)
        self.lib.graph_free(self.graph)

    def check(self, succeeded):
        assert succeeded, self.err.message.decode()

    def input(self, tensor):
        name = f"input{len(self.inputs)}"
        self.inputs[name] = tensor.detach().contiguous()
        return self.lib.input(self.graph, name, tensor.dtype, tensor.shape)

    def empty_like(self, value):
        shape = self.lib.value_shape(value)
        return torch.empty(shape.dims[: shape.rank], dtype=DTYPES[self.lib.value_dtype(value)])

    def output(self, name, value):
        self.lib.output(self.entry, name, value)
        self.outputs[name] = self.empty_like(value)

    def compile(self):
        self.plan = self.lib.lower(self.entry, {"backend": self.backend}, self.err)
        self.check(self.plan)
        self.state = self.lib.state_new(self.graph, 1, self.err)
        self.check(self.state)

    def transfer(self, function, name, tensor):
        status = function(self.state, name, tensor.dtype, tensor.shape, tensor.data_ptr(), self.err)
        self.check(status == 0)
        return tensor

    def write(self, name, tensor):
        self.transfer(self.lib.state_write, name, tensor.detach().contiguous())

    def read(self, name, like):
        return self.transfer(self.lib.state_read, name, torch.empty(like.shape, dtype=like.dtype))

    def run(self):
        lib = self.lib
        feeds = [lib.feed_of(k, t.dtype, t.shape, t.data_ptr()) for k, t in self.inputs.items()]
        wanted = [lib.fetch_of(k, t.dtype, t.shape, t.data_ptr()) for k, t in self.outputs.items()]
        status = lib.run(self.plan, self.state, feeds, len(feeds), wanted, len(wanted), self.err)
        self.check(status == 0)
        return self.outputs
