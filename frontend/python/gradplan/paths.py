"""Where the package keeps what a C program needs to run an export."""

from pathlib import Path

PREFIX = Path(__file__).parent
INCLUDE = PREFIX / "include"
LIB = PREFIX / "lib"
CMAKE = LIB / "cmake" / "gradplan"


def compile_flags() -> list[str]:
    """The C compiler's flags for <gradplan.h>."""
    return [f"-I{INCLUDE}"]


def link_flags() -> list[str]:
    """The flags that link libgradplan_rt, and let the program find it."""
    return [f"-L{LIB}", f"-Wl,-rpath,{LIB}", "-lgradplan_rt", "-lm"]
