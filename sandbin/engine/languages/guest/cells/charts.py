"""Describes a matplotlib figure as plain data, in the shape that E2B's SDKs read."""

from __future__ import annotations

import importlib
import re
from typing import Any

_dates = importlib.import_module("matplotlib.dates")
_patches = importlib.import_module("matplotlib.patches")
_category = importlib.import_module("matplotlib.category")
_MAX_POINTS = 5000  # of a series; a chart with more is given no elements


def _scale(axis: Any) -> str:
    if isinstance(axis.get_major_formatter(), _category.StrCategoryFormatter):
        return "categorical"
    return (
        "datetime" if isinstance(axis.get_major_locator(), _dates.DateLocator) else axis.get_scale()
    )


def _values(axis: Any, numbers: Any) -> list[Any]:
    """Turns places on an axis back into what was plotted."""
    scale, plain = _scale(axis), [float(number) for number in numbers]
    if scale == "datetime":
        return [_dates.num2date(it).replace(tzinfo=None).isoformat() for it in plain]
    return [*axis.get_major_formatter().format_ticks(plain)] if scale == "categorical" else plain


def _label(artist: Any, usual: str) -> str:
    return usual if (label := str(artist.get_label())).startswith("_") else label


def _name_at(axis: Any, place: float) -> str:
    """Returns the text of the nearest tick, or the number if none is near."""
    places = [*axis.get_ticklocs()]
    ticks = zip(places, axis.get_major_formatter().format_ticks(places))  # noqa: B905
    distance, text = min(((abs(at - place), text) for at, text in ticks), default=(1, ""))
    is_near = distance < (
        1e-9 if isinstance(text, str) and re.fullmatch(r"[^a-zA-Z]*\.\d+", text) else 0.5
    )
    return str(text) if is_near else f"{place:g}"


def _series(axes: Any, kind: str, lists: list[tuple[Any, Any]]) -> dict[str, Any]:
    chart: dict[str, Any] = {"type": kind, "elements": []}
    for number, (artist, points) in enumerate(lists):
        if len(points) > _MAX_POINTS:
            return {"type": "unknown", "elements": []}
        xs, ys = _values(axes.xaxis, points[:, 0]), _values(axes.yaxis, points[:, 1])
        label = _label(artist, f"{kind.title()} {number}")
        chart["elements"].append({"label": label, "points": [*zip(xs, ys)]})  # noqa: B905
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        places = axis.get_ticklocs()
        chart[f"{name}_ticks"], chart[f"{name}_scale"] = _values(axis, places), _scale(axis)
        chart[f"{name}_tick_labels"] = axis.get_major_formatter().format_ticks(places)
    return chart


def _bars(axes: Any) -> list[dict[str, Any]]:
    bars = []
    for number, group in enumerate(it for it in axes.containers if hasattr(it, "datavalues")):
        is_flat = group.orientation == "horizontal"
        for bar, value in zip(group, group.datavalues):  # noqa: B905
            middle = (
                bar.get_y() + bar.get_height() / 2 if is_flat else bar.get_x() + bar.get_width() / 2
            )
            label = _name_at(axes.yaxis if is_flat else axes.xaxis, middle)
            bars.append(
                {"label": label, "group": _label(group, f"Group {number}"), "value": float(value)}
            )
    return bars


def _boxes(axes: Any) -> list[dict[str, Any]]:
    """A box plot draws each box as two whiskers, two caps, a median and its outliers."""
    lines = [line.get_xydata() for line in axes.lines]
    lines = [it for it in lines if not (len(it) == 5 and (it[0] == it[-1]).all())]  # outlines
    if not lines or len(lines) % 6 or any(len(it) != 2 for n, it in enumerate(lines) if n % 6 < 5):
        return []
    along = int(lines[0][0][0] == lines[0][1][0])  # the axis of the values
    boxes = []
    for start in range(0, len(lines), 6):
        low, high, low_cap, _, median, outliers = lines[start : start + 6]
        if {*low[:, 1 - along]} != {high[0][1 - along]} or low_cap[0][along] != low[1][along]:
            return []
        found = low[1], low[0], median[0], high[0], high[1]
        names = "min", "first_quartile", "median", "third_quartile", "max"
        box: dict[str, Any] = {name: float(it[along]) for name, it in zip(names, found)}  # noqa: B905
        box["label"] = _name_at(axes.xaxis if along else axes.yaxis, low[0][1 - along])
        boxes.append({**box, "outliers": outliers[:, along].tolist()})
    return boxes


def _content(axes: Any) -> dict[str, Any]:
    if wedges := [patch for patch in axes.patches if isinstance(patch, _patches.Wedge)]:
        slices = [
            {
                "label": it.get_label(),
                "angle": round(float(it.theta2 - it.theta1), 4),
                "radius": it.r,
            }
            for it in wedges
        ]
        return {"type": "pie", "elements": slices}
    if boxes := _boxes(axes):
        return {"type": "box_and_whisker", "elements": boxes}
    if bars := _bars(axes):
        return {"type": "bar", "elements": bars}
    if dots := [it for it in axes.collections if type(it).__name__ == "PathCollection"]:
        return _series(axes, "scatter", [(it, it.get_offsets()) for it in dots])
    if axes.lines:
        return _series(axes, "line", [(line, line.get_xydata()) for line in axes.lines])
    return {"type": "unknown", "elements": []}


def _chart(axes: Any) -> dict[str, Any]:
    chart = {"title": axes.get_title() or None, **_content(axes)}
    for name, label in (("x", axes.get_xlabel()), ("y", axes.get_ylabel())):
        unit = re.search(r"[(\[]([^()\[\]]+)[)\]]\s*$", label)
        chart.update({f"{name}_label": label or None, f"{name}_unit": unit and unit[1]})
    return chart


def describe(figure: Any) -> dict[str, Any]:
    charts = [_chart(axes) for axes in figure.axes]
    if len(charts) == 1:
        return charts[0]
    titles = [text.get_text() for text in figure.texts]
    return {"type": "superchart", "title": titles[0] if titles else None, "elements": charts}
