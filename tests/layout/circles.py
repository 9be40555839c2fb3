"""No file of the library may need one that needs it: circles.py NM OBJECT...

A source file needs those that define the symbols that it uses, and a header those it includes.
"""

import re
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# The files of one pattern count as one.
TOGETHER = [
    # A body is a graph like any other, so these recurse as the graphs do.
    r"passes/transforms/vjp(_control|_scan|_while)?\.c",
    r"frontend/onnx/(ops/.*|fold|node|quantized|sizes|survey|walk|widen)\.c",
]


def unit_of(path):
    return next((pattern for pattern in TOGETHER if re.fullmatch(pattern, path)), path)


def symbol_needs(nm, objects):
    """Yields (source, source that it needs, symbol)."""
    listing = subprocess.check_output([nm, "-A", "-g", "-P", *objects], text=True)
    rows = re.findall(r"\.dir/(?:\./)?(.*)\.o: (\S+) (\w)", listing)
    homes = {symbol: source for source, symbol, kind in rows if kind in "TDRB"}
    assert homes, "nm listed no symbols"
    for source, symbol, kind in rows:
        if kind == "U" and symbol in homes:
            yield source, homes[symbol], symbol


def include_needs():
    for folder in "ir", "passes", "runtime", "codegen", "frontend":
        for header in (ROOT / folder).rglob("*.h"):
            for name in re.findall(r'^#include "(.*)"', header.read_text(), re.MULTILINE):
                yield str(header.relative_to(ROOT)), name, "#include"


def main():
    needs = {}
    for file, needed, why in [*symbol_needs(sys.argv[1], sys.argv[2:]), *include_needs()]:
        if unit_of(file) != unit_of(needed):
            reasons = needs.setdefault(unit_of(file), {})
            reasons[unit_of(needed)] = f"  {file} needs {needed}, for {why}"
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        sys.exit("\n".join(["a circle:", *(needs[a][b] for a, b in pairwise(circle))]))


if __name__ == "__main__":
    main()
