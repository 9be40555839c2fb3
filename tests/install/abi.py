"""Compares the public headers and the libraries with abi.txt, which pins their binary interface.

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
PINNED = HERE / "abi.txt"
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


def field_names(body):
    for declaration in body.split(";")[:-1]:
        function = re.search(r"\(\*(\w+)\)", declaration)
        if function:
            yield function[1]
        else:
            for declarator in re.sub(r"\[.*?\]", "", declaration).split(","):
                yield re.findall(r"\w+", declarator)[-1]


def types(headers):
    """A line for each struct and enum, with numbers that the compiler gives."""
    prints = []
    for kind, body, name in re.findall(
        r"typedef (struct|enum) plan_\w+ \{(.*?)\} (\w+);", headers, re.S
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
    source = "#include <gradplan.h>\n#include <stdio.h>\nint main(void) {" + "\n".join(prints) + "}"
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


def functions(headers, build):
    """A line for each exported function, which says if libgradplan_rt has it too."""
    declared = set(re.findall(r'visibility\("default"\)\)\)[^(]*?(\w+)\(', headers))
    whole, runtime = exported(build / "libgradplan.so"), exported(build / "libgradplan_rt.so")
    if declared != whole or not runtime <= whole:
        sys.exit(
            f"the headers and the libraries differ in {(declared ^ whole) | (runtime - whole)}"
        )
    return [f"function {name}{' (rt)' if name in runtime else ''}" for name in sorted(whole)]


def main():
    headers = output_of(*COMPILER, "-E", "-P", str(INCLUDE / "gradplan.h"))
    found = types(headers) + functions(headers, Path(sys.argv[1]))
    if "--update" in sys.argv:
        PINNED.write_text("\n".join(found) + "\n")
    pinned = PINNED.read_text().splitlines()
    if found != pinned:
        print(*difflib.unified_diff(pinned, found, "abi.txt", "now", n=0, lineterm=""), sep="\n")
        sys.exit(f"If that is compatible, run: python3 {__file__} {sys.argv[1]} --update")


if __name__ == "__main__":
    main()
