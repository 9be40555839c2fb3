"""The commands `gradplan`, which is the C program's main, and `gradplan-config`."""

import argparse
import ctypes
import os
import shlex
import signal
import sys

from gradplan import paths
from gradplan.calling import without_gil


def command() -> int:
    for number in signal.SIGINT, signal.SIGPIPE:  # as in a C program
        signal.signal(number, signal.SIG_DFL)
    words = [os.fsencode(word) for word in sys.argv]
    return without_gil.gradplan_command(len(words), (ctypes.c_char_p * (len(words) + 1))(*words))


def config() -> None:
    parser = argparse.ArgumentParser(
        prog="gradplan-config", description="Prints what a C program needs to run an export."
    )
    for option, words, meaning in (
        ("--cflags", paths.compile_flags(), "the compiler's flags"),
        ("--libs", paths.link_flags(), "the linker's flags, for libgradplan_rt"),
        ("--cmake-dir", [str(paths.CMAKE)], "gradplan_DIR, for CMake's find_package"),
    ):
        parser.add_argument(option, dest="asked", action="append_const", const=words, help=meaning)
    asked = parser.parse_args().asked
    if not asked:
        parser.error("give at least one option")
    print(shlex.join(word for words in asked for word in words))


if __name__ == "__main__":
    sys.exit(command())
