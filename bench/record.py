"""Writes the manual's figures and the README's chart from docs/results.json. Each RUN, a results
file, first replaces the cases that it has there."""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

import chart
from figures import FIGURES, Cases
from standings import Json, read_cases, standings

MARKED = re.compile(r"(<!-- figures: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
# What the record keeps of a run, and of a result.
RUN_FIELDS = re.compile(r"cpu|os|threads|versions|commit|date|checked|peak_gflops|\w+_gb_per_s")
RESULT_FIELDS = re.compile(
    r"name|backend|median_us|floor_us|\w*target\w*|\w+_ms|\w+_bytes|\w*tokens|allocations|predicted\w+"
)
DIGITS = 4


def kept(fields: Json, names: re.Pattern[str]) -> Json:
    def rounded(x: Any) -> Any:
        short = float(f"{x:.{DIGITS}g}") if isinstance(x, float) else x
        return int(short) if isinstance(short, float) and short.is_integer() else short

    return {key: rounded(x) for key, x in fields.items() if names.fullmatch(key) and x is not None}


def record_of(cases: Cases) -> str:
    """A results file with a line for each result, which has the number of its run in `runs`."""
    runs: list[Json] = []
    results = []
    for case in cases.values():
        if (run := kept(case.run, RUN_FIELDS)) not in runs:
            runs.append(run)
        for backend, result in case.results.items():
            short = kept(result, RESULT_FIELDS) | {"run": runs.index(run)}
            if backend != "cpu":
                short = {key: x for key, x in short.items() if not re.search("target|floor", key)}
            results.append(short | ({"status": "failed"} if case.failed(backend) else {}))

    def lines(items: list[Json]) -> str:
        return ",\n".join(json.dumps(item, separators=(",", ":")) for item in items)

    latest = max(runs, key=lambda run: run.get("date", ""), default={})
    return (
        f'{{"version":1,"system":{lines([latest])},\n'
        f'"runs":[\n{lines(runs)}],\n"results":[\n{lines(results)}]}}\n'
    )


def read(path: Path) -> Cases:
    try:
        return read_cases(path)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot use {path}: {error}")
    except (LookupError, TypeError, AttributeError):
        sys.exit(f"{path} is no results file of gradplan-bench")


def pages_of(root: Path, cases: Cases) -> dict[Path, str]:
    def fill(match: re.Match[str]) -> str:
        if match[2] not in FIGURES:
            sys.exit(f"a page asks for the figures '{match[2]}', which bench/figures.py lacks")
        return f"{match[1]}{FIGURES[match[2]](cases)}\n{match[3]}"

    pages = {root / "docs/speed.svg": chart.draw(standings(cases))}
    for page in [root / "README.md", *root.glob("docs/*.md")]:
        text = page.read_text(encoding="utf-8")
        if text.count("<!-- figures:") != len(MARKED.findall(text)):
            sys.exit(f"{page}: a `<!-- figures: NAME -->` line lacks its `<!-- end -->`")
        pages[page] = MARKED.sub(fill, text)
    return pages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN")
    parser.add_argument("--check", action="store_true", help="only fail if a page would change")
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[1], help="the checkout")
    args = parser.parse_args()
    record = args.root / "docs/results.json"
    cases = read(record) if record.exists() else {}
    for path in args.runs:
        if not (timed := read(path)):
            sys.exit(f"{path} has no times of the backend cpu")
        cases |= timed
    if args.runs and not args.check:
        record.write_text(record_of(cases))
        cases = read(record)  # as rounded
    stale = {
        page: text
        for page, text in pages_of(args.root, cases).items()
        if not page.exists() or page.read_text(encoding="utf-8") != text
    }
    if stale and args.check:
        sys.exit(f"python3 bench/record.py would change {', '.join(page.name for page in stale)}")
    for page, text in stale.items():
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
