"""Compares the public headers and the libraries with abi.txt and abi_llm.txt, which pin their ABI.

usage: abi.py BUILD_FOLDER [--update]

Within a major version, lines may be added, and a struct may turn reserved space into fields.
Nothing else may change. The sizes are those of 64-bit Linux.
"""

import difflib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parent.parent / "frontend" / "include"
COMPILER = [os.environ.get("CC", "cc"), f"-I{INCLUDE}", "-x", "c"]

# What a good guest never calls. mem_alloc alone may allocate, with posix_memalign.
FORBIDDEN = re.compile(
    r"(__)?(malloc|calloc|realloc|aligned_alloc|strn?dup|v?asprintf|abort|_?exit|atexit|v?printf"
    r"|puts|perror|stdout|stderr|signal|sigaction|setlocale|setenv|s?rand|chdir|umask"
    r"|json_set_alloc_funcs|LLVMInstallFatalErrorHandler|LLVMParseCommandLineOptions)(_chk)?"
)


def output_of(*command, stdin=None):
    return subprocess.run(
        command, input=stdin, text=True, check=True, stdout=subprocess.PIPE
    ).stdout


def preprocessed(header):
    return output_of(*COMPILER, "-E", "-P", str(INCLUDE / header))


def declared_in(header):
    return set(re.findall(r'visibility\("default"\)\)\)[^(]*?(\w+)\(', preprocessed(header)))


def field_names(body):
    for declaration in body.split(";")[:-1]:
        function = re.search(r"\(\*(\w+)\)", declaration)
        if function:
            yield function[1]
        else:
            for declarator in re.sub(r"\[.*?\]", "", declaration).split(","):
                yield re.findall(r"\w+", declarator)[-1]


def types(header):
    """A line for each struct and enum, with numbers that the compiler gives."""
    prints = []
    for kind, body, name in re.findall(
        r"typedef (struct|enum) plan_\w+ \{(.*?)\} (\w+);", preprocessed(header), re.S
    ):
        prints.append(f'printf("{kind} {name} (%zu):", sizeof({name}));')
        if kind == "enum":
            for item in re.findall(r"(?:^|,)\s*(\w+)", body):
                prints.append(f'printf(" {item}=%d", {item});')
        else:
            for field in field_names(body):
                place = f"offsetof({name}, {field}), sizeof((({name} *)0)->{field})"
                prints.append(f'printf(" {field}@%zu+%zu", {place});')
        prints.append('puts("");')
    source = f"#include <{header}>\n#include <stdio.h>\nint main(void) {{{''.join(prints)}}}"
    with tempfile.TemporaryDirectory() as folder:
        output_of(*COMPILER, "-", "-o", f"{folder}/layout", stdin=source)
        return sorted(output_of(f"{folder}/layout").splitlines())


def symbols(library, which):
    listed = output_of("nm", "--dynamic", which, "--format=just-symbols", library)
    return {name.split("@")[0] for name in listed.split()}


def exported(library):
    calls = [name for name in symbols(library, "--undefined-only") if FORBIDDEN.fullmatch(name)]
    if calls:
        sys.exit(f"{library} calls {calls}")
    return symbols(library, "--defined-only")


def functions(build):
    """A line for each exported function, which says if libgradplan_rt has it too."""
    declared = declared_in("gradplan.h")
    whole, runtime = exported(build / "libgradplan.so"), exported(build / "libgradplan_rt.so")
    if declared != whole or not runtime <= whole:
        sys.exit(
            f"the headers and the libraries differ in {(declared ^ whole) | (runtime - whole)}"
        )
    return [f"function {name}{' (rt)' if name in runtime else ''}" for name in sorted(whole)]


def of_llm(library):
    """What its headers add to gradplan.h. Unlike the others, it may call malloc."""
    declared = declared_in("gradplan_finetune.h") - declared_in("gradplan.h")
    if differing := declared ^ symbols(library, "--defined-only"):
        sys.exit(f"the headers and {library.name} differ in {differing}")
    added = set(types("gradplan_finetune.h")) - set(types("gradplan.h"))
    return sorted(added) + [f"function {name}" for name in sorted(declared)]


def compare(name, found):
    if "--update" in sys.argv:
        (HERE / name).write_text("\n".join(found) + "\n")
    pinned = (HERE / name).read_text().splitlines()
    if found != pinned:
        print(*difflib.unified_diff(pinned, found, name, "now", n=0, lineterm=""), sep="\n")
        sys.exit(f"If that is compatible, run: python3 {__file__} {sys.argv[1]} --update")


def main():
    build = Path(sys.argv[1])
    compare("abi.txt", types("gradplan.h") + functions(build))
    if (build / "libgradplan_llm.so").exists():
        compare("abi_llm.txt", of_llm(build / "libgradplan_llm.so"))


if __name__ == "__main__":
    main()
