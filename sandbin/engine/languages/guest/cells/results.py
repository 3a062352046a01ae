"""Sends values to the supervisor, in every format that they offer, as Jupyter does."""

from __future__ import annotations

import io
import os
import sys

from . import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WITH_PLAIN_DATA = os.environ.pop("SANDBIN_PLAIN_DATA", "")
_MAX_DATA_CELLS = 100_000
_FORMATS = {
    "html": "text/html",
    "markdown": "text/markdown",
    "latex": "text/latex",
    "svg": "image/svg+xml",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "pdf": "application/pdf",
    "json": "application/json",
    "javascript": "application/javascript",
}


def _ask(value: object, method: str, **arguments: object) -> Any:
    """Calls one of a value's `_repr_*_` methods. A failure is printed, and leaves a format out."""
    # On the type, since a class has its instances' methods, and a mock has every method.
    if not callable(getattr(type(value), method, None)):
        return None
    try:
        found = getattr(value, method)(**arguments)
    except NotImplementedError:
        return None
    except Exception as error:
        print(f"{method} failed: {error!r}", file=sys.stderr)
        return None
    return found[0] if isinstance(found, tuple) else found  # the rest is metadata


def _as_text(kind: str, content: object) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, bytes):
        import json

        return json.dumps(content, default=repr)
    import binascii

    is_text = kind.startswith("text/") or kind.endswith("+xml")
    data = content if is_text else binascii.b2a_base64(content, newline=False)
    return data.decode(errors="replace")


def _plain_data(value: Any) -> dict[str, object]:
    """Describes a figure or a data frame as JSON, which E2B's SDKs offer their callers."""
    figures, pandas = sys.modules.get("matplotlib.figure"), sys.modules.get("pandas")
    try:
        if figures and isinstance(value, figures.Figure):
            from . import charts

            return {"application/x.chart+json": charts.describe(value)}
        if pandas and isinstance(value, pandas.DataFrame) and value.size <= _MAX_DATA_CELLS:
            import json

            table = json.loads(
                value.to_json(orient="split", date_format="iso", double_precision=15)
            )
            rows, names = table["data"], enumerate(table["columns"])
            return {
                "application/x.data+json": {str(it): [row[n] for row in rows] for n, it in names}
            }
    except Exception:  # the value is still shown in its other formats
        pass
    return {}


def _formats_of(value: Any) -> dict[str, object]:
    formats: dict[str, object] = {"text/plain": repr(value)}
    if _WITH_PLAIN_DATA:
        formats.update(_plain_data(value))
    if (figures := sys.modules.get("matplotlib.figure")) and isinstance(value, figures.Figure):
        value.savefig(picture := io.BytesIO(), format="png", bbox_inches="tight")
        return {**formats, "image/png": picture.getvalue()}
    given = _ask(value, "_repr_mimebundle_", include=None, exclude=None) or {}
    for name, kind in _FORMATS.items():
        if kind not in given:
            formats[kind] = _ask(value, f"_repr_{name}_")
    return {**formats, **given}


def _send(formats: dict[str, object], ending: str) -> None:
    parts = [
        channel.frame(f"format:{''.join(kind.split())}", _as_text(kind, content))
        for kind, content in formats.items()
        if content is not None
    ]
    sys.stdout.flush()
    channel.send(b"".join([*parts, channel.frame(ending)]))


def show(value: Any, ending: str = "display") -> None:
    if callable(getattr(type(value), "_ipython_display_", None)):
        value._ipython_display_()
    else:
        _send(_formats_of(value), ending)


def display(*values: Any, raw: bool = False, **_: object) -> None:
    """Adds values to the cell's results. With `raw`, each is a dictionary of MIME types."""
    for value in values:
        if raw:
            _send(value, "display")
        else:
            show(value)


def show_figures(shown: object = None) -> None:
    """Displays pyplot's open figures, except one that was just shown, and closes them all."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        try:
            for figure in map(pyplot.figure, pyplot.get_fignums()):
                is_empty = not (figure.axes or figure.lines or figure.images or figure.texts)
                if figure is not shown and not is_empty:
                    show(figure)
        finally:
            pyplot.close("all")
