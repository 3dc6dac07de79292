"""Draws the core figures of a saved run: `python -m benchmarks.chart RESULTS.json CHART.svg`."""

import argparse
from html import escape
from pathlib import Path

import msgspec

from benchmarks.results import Results, number

PANELS = [
    ("paced", "µs/token", "CPU per paced token, µs"),
    ("burst", "µs/token", "CPU per burst token, µs"),
    ("request", "µs/request", "CPU per request, µs"),
    ("paced", "p99 ms", "Token delay, 99th percentile, ms"),
    ("held", "KB/stream", "Memory per open stream, KB"),
    ("tool-turn", "seconds", "Turn with three tools, seconds"),
]
WIDTH, LABEL, BAR, ROW = 420, 130, 220, 21
# An image cannot see the colour of the page around it, so it brings its own background.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .strong { font-weight: 600 }
.page { fill: #fff } .peer { fill: #8c959f } .ours { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .peer { fill: #6e7681 } .ours { fill: #4493f8 }
}"""


def chart(results: Results) -> str:
    panels = [(title, results.medians(workload, figure)) for workload, figure, title in PANELS]
    panels = [(title, medians) for title, medians in panels if medians]
    if not panels:
        raise SystemExit("These results have no figures from the core suite.")
    step = ROW * (max(len(medians) for _, medians in panels) + 2)
    width, height = 2 * WIDTH + 16, step * ((len(panels) + 1) // 2) + 40
    groups = [
        f'<g transform="translate({16 + WIDTH * (n % 2)} {28 + step * (n // 2)})">\n'
        f"{panel(title, medians, results.peers)}\n</g>"
        for n, (title, medians) in enumerate(panels)
    ]
    note = f"Lower is better. Medians of {results.repeat} or more on {escape(results.machine)}."
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">',
            f"<title>The gateway beside its peers</title><style>{STYLE}</style>",
            f'<rect class="page" width="{width}" height="{height}" rx="8"/>',
            *groups,
            f'<text x="16" y="{height - 16}">{note}</text></svg>\n',
        ]
    )


def panel(title: str, medians: dict[str, float], peers: list[str]) -> str:
    shapes = [f'<text class="strong">{title}</text>']
    for row, target in enumerate(sorted(medians, key=medians.__getitem__), 1):
        y, value = ROW * row + 2, medians[target]
        length = max(BAR * value / (max(medians.values()) or 1), 1.5)
        bar, text, name = (
            ("peer", "", target) if target in peers else ("ours", "strong", f"gateway, {target}")
        )
        shapes.append(
            f'<text class="{text}" x="{LABEL - 8}" y="{y}" text-anchor="end">{escape(name)}</text>'
            f'<rect class="{bar}" x="{LABEL}" y="{y - 12}" width="{length:.1f}" height="15"/>'
            f'<text class="{text}" x="{LABEL + length + 6:.1f}" y="{y}">{number(value)}</text>'
        )
    return "\n".join(shapes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    saved = msgspec.json.decode(options.results.read_bytes(), type=Results)
    options.chart.write_text(chart(saved), encoding="utf-8")
