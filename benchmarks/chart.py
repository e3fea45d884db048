"""Draw the benchmarks' lines of JSON as one SVG: `python -m benchmarks.chart FILE... > chart.svg`."""

import fileinput
import json
import math
from html import escape
from typing import Any

_WIDTH, _LABELS, _BAR, _ROW = 900, 190, 200, 24
Rows = list[tuple[str, float, str]]  # a name, its bar's share of the full width, and its figure


def _panel(x: int, y: int, title: str, rows: Rows) -> list[str]:
    parts = [f'<text x="{x}" y="{y}" font-weight="600">{escape(title)}</text>']
    for number, (name, share, figure) in enumerate(rows, 1):
        top, length = y + number * _ROW - 10, max(2, round(_BAR * min(1, share)))
        colour = "#dd5a16" if name.startswith("warmgate") else "#9aa3ad"
        parts += [
            f'<text x="{x}" y="{top + 13}">{escape(name)}</text>',
            f'<rect x="{x + _LABELS}" y="{top}" width="{length}" height="17" rx="2" fill="{colour}"/>',
            f'<text x="{x + _LABELS + length + 6}" y="{top + 13}">{figure}</text>',
        ]
    return parts


def draw(lines: list[dict[str, Any]]) -> str:
    panels: list[tuple[str, Rows]] = []
    if routed := [line for line in lines if "workload" in line]:
        alike = [
            line for line in routed if all(line[key] == routed[0][key] for key in ("workload", "trace", "virtual"))
        ]
        results = [
            (f"{line['name']}, {line['replicas']} replica{'s' * (line['replicas'] > 1)}", line["gateway"])
            for line in alike
        ]
        results.append(("round robin", routed[0]["round_robin"]))
        hits = [(name, one["hits_of_pooled"], f"{one['hits_of_pooled']:.0%}") for name, one in results]
        waits = [(name, one["ttft_of_round_robin"] / 1.5, f"{one['ttft_of_round_robin']:.2f}") for name, one in results]
        panels += [
            ("Share of a pooled cache's hits (more is better)", hits),
            ("Mean TTFT over round robin's (less is better)", waits),
        ]
    for case, what in (("small", "1 KB request"), ("agent", "100 KB request"), ("stream", "stream")):
        if costs := [(line["gateway"], line[case]["of_bare"]) for line in lines if case in line]:
            rows = [(name, math.log(max(1, ratio * 4)) / math.log(512), f"{ratio:.3g}x") for name, ratio in costs]
            panels.append((f"CPU for a {what}, over the bare proxy's (log scale)", rows))
    parts, y = [], 26
    for pair in (panels[start : start + 2] for start in range(0, len(panels), 2)):
        for column, (title, rows) in enumerate(pair):
            parts += _panel(14 + column * _WIDTH // 2, y, title, rows)
        y += _ROW * (2 + max(len(rows) for _, rows in pair))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y - _ROW}"'
    head += ' font-family="sans-serif" font-size="13">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>"])


if __name__ == "__main__":
    with fileinput.input() as given:
        print(draw([json.loads(line) for line in given if line.strip()]))
