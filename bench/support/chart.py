"""Draws how many times faster sandbin is than bwrap, as an SVG that reads on any page."""

from collections.abc import Sequence
from html import escape

from sandbin.model.wire import Json

_WIDTH, _LABELS, _BARS, _ROW, _TOP = 780, 300, 280, 28, 44
_TITLE = "Times faster than the plain toolchain under bubblewrap, from request to result"


def draw(rows: Sequence[Json]) -> str:
    rows = sorted(rows, key=lambda row: row["oursMs"] / row["theirsMs"])
    most = rows[0]["theirsMs"] / rows[0]["oursMs"]
    height = _TOP + _ROW * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="system-ui, sans-serif" font-size="14" fill="#1f2328">',
        f'<rect width="{_WIDTH}" height="{height}" rx="8" fill="#f6f8fa"/>',
        f'<text x="16" y="27" font-weight="600">{_TITLE}</text>',
    ]
    for n, row in enumerate(rows):
        times, name = row["theirsMs"] / row["oursMs"], escape(row["name"].replace("`", ""))
        y, length = _TOP + n * _ROW, _BARS * times / most
        parts += [
            f'<text x="{_LABELS - 10}" y="{y + 15}" text-anchor="end">{name}</text>',
            f'<rect x="{_LABELS}" y="{y}" width="{length:.1f}" height="20" fill="#0969da"/>',
            f'<text x="{_LABELS + length + 8:.1f}" y="{y + 15}"><tspan font-weight="600">'
            f"{times:.1f}</tspan> ({row['oursMs']:.0f} against {row['theirsMs']:.0f} ms)</text>",
        ]
    return "\n".join([*parts, "</svg>\n"])
