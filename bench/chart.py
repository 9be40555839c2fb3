"""Draws the README's chart: the speed-ups over the fastest peer, a row for each workload.

chart.py RESULTS.json > docs/speed.svg
"""

import math
import sys
from pathlib import Path

from standings import Standing, read_cases, standings

WIDTH, LEFT, TRACK, TOP, ROW = 760, 270, 400, 44, 28


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def draw(rows: list[Standing]) -> str:
    logs = [0.0, 1.0, *(math.log2(ratio) for row in rows for ratio in row.speed_ups)]
    least, most = math.floor(min(logs)), math.ceil(max(logs))
    bottom = TOP + ROW * len(rows)

    def place(ratio: float) -> int:
        return round(LEFT + TRACK * (math.log2(ratio) - least) / (most - least))

    title = "Speed-up over the fastest peer: a dot for each case, a bar for their geometric mean"
    shapes = [
        f'<rect width="{WIDTH}" height="{bottom + 32}" rx="6" fill="white"/>',
        text(WIDTH / 2, 26, title, "middle"),
    ]
    for ratio in (2.0**n for n in range(least, most + 1)):
        ink = "#222" if ratio == 1 else "#ddd"
        label = f"{ratio:g}&#215;" if ratio >= 1 else f"1/{1 / ratio:g}"
        shapes.append(f'<path d="M{place(ratio)} {TOP}V{bottom}" stroke="{ink}"/>')
        shapes.append(text(place(ratio), bottom + 18, label, "middle"))
    for number, row in enumerate(rows):
        y, (start, end) = TOP + ROW * number, sorted((place(1), place(row.mean)))
        colour = "#8db8e2" if row.mean >= 1 else "#f0b27a"
        shapes += [
            text(LEFT - 14, y + 19, row.title, "end"),
            f'<rect x="{start}" y="{y + 4}" width="{end - start}" height="20" fill="{colour}"/>',
            "".join(f'<circle cx="{place(x)}" cy="{y + 14}" r="2.5"/>' for x in row.speed_ups),
            text(WIDTH - 24, y + 19, f"{row.mean:.2f}&#215;", "end"),
        ]
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 32}"'
        ' font-family="sans-serif" font-size="13" fill="#222">'
    )
    return "\n".join([head, *shapes, "</svg>\n"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.stdout.write(draw(standings(read_cases(Path(sys.argv[1])))))
