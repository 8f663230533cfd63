"""Draws a race as a bar chart, and prints it as a table.

python -m benchmarks.chart race.json docs/race.svg
"""

from __future__ import annotations

import json
import math
import sys
from pathlib import Path

ROW, AXIS, PER_DOUBLING = 18, 560, 90  # pixels; the axis stands at a ratio of 1
PEERS = ("jax", "torch", "autograd")


def bar(y, name, ratio):
    end = AXIS + PER_DOUBLING * math.log2(ratio)
    colour, anchor, gap = ("#b3403a", "start", 4) if ratio > 1 else ("#2a6f97", "end", -4)
    return (
        f'<text x="8" y="{y + 11}">{name}</text>'
        f'<rect x="{min(end, AXIS):.0f}" y="{y}" width="{abs(end - AXIS):.0f}" height="13" '
        f'fill="{colour}"/>'
        f'<text x="{end + gap:.0f}" y="{y + 11}" text-anchor="{anchor}">{ratio:.2f}</text>'
    )


def main(source, target):
    results = json.loads(Path(source).read_text())["results"]
    bars = [
        bar(30 + ROW * k, r["name"], r["ratios"]["undertow/peer"]) for k, r in enumerate(results)
    ]
    height = 40 + ROW * len(bars)
    Path(target).write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" '
        'font-family="sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="white"/>\n'
        '<text x="8" y="18">Time over the fastest peer, on a logarithmic scale</text>\n'
        f'<path d="M{AXIS} 24V{height - 6}" stroke="black"/>\n' + "\n".join(bars) + "\n</svg>\n"
    )
    print("| Workload | Group | NumPy, value alone | undertow | Fastest peer | By hand | Ratio |")
    print("| --- | --- | --: | --: | --: | --: | --: |")
    for r in results:
        times = {tool: timing["steady"] for tool, timing in r["timings"].items()}
        times["peer"] = min(times[tool] for tool in PEERS if times.get(tool))
        shown = (times.get(tool) for tool in ("numpy", "undertow", "peer", "hand"))
        cells = [f"{time * 1e6:,.{int(time < 1e-4)}f}" if time else "" for time in shown]
        ratio = f"{r['ratios']['undertow/peer']:.2f}"
        print("|", " | ".join([r["name"], r["group"], *cells, ratio]), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
