"""Draws the peers' times as an SVG that reads on light and dark pages."""

from collections.abc import Sequence
from html import escape

from sandbin.model.wire import Json

_WIDTH, _LABELS, _BARS, _ROW, _TOP = 680, 200, 380, 28, 44
_LONGEST = 4  # times the median bar; one that is longer is drawn cut


def draw(rows: Sequence[Json]) -> str:
    rows = sorted(rows, key=lambda row: row["p50Ms"])
    times = [row["p50Ms"] for row in rows]
    scale = max(ms for ms in times if ms <= _LONGEST * times[len(times) // 2]) * 1.1
    height = _TOP + _ROW * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="system-ui, sans-serif" font-size="14" fill="#1f2328">',
        f'<rect width="{_WIDTH}" height="{height}" rx="8" fill="#f6f8fa"/>',
        '<text x="16" y="27" font-weight="600">Python print, start to result, median. '
        "All but the warm row start a new interpreter.</text>",
    ]
    for n, row in enumerate(rows):
        y, length = _TOP + n * _ROW, _BARS * min(1, row["p50Ms"] / scale)
        colour = "#0969da" if row["name"].startswith("sandbin") else "#8c959f"
        parts += [
            f'<text x="{_LABELS - 10}" y="{y + 15}" text-anchor="end">{escape(row["name"])}</text>',
            f'<rect x="{_LABELS}" y="{y}" width="{length:.1f}" height="20" fill="{colour}"/>',
            f'<text x="{_LABELS + length + 8:.1f}" y="{y + 15}">{row["p50Ms"]:.1f} ms</text>',
        ]
        if row["p50Ms"] > scale:
            parts.append(
                f'<path d="M{_LABELS + _BARS - 30} {y + 22}l8 -24h6l-8 24z" fill="#f6f8fa"/>'
            )
    return "\n".join([*parts, "</svg>\n"])
