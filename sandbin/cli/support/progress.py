"""A progress bar on stderr, shown only if that is a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator

_STEPS = 20


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[..., None]]:
    """Yields a function that takes the fraction done, and optional text to show after the bar."""
    shown, visible = "", sys.stderr.isatty()

    def show(fraction: float, words: str = "") -> None:
        nonlocal shown
        bar = f"{label:<11} [{'#' * int(min(fraction, 1) * _STEPS):<{_STEPS}}] {words}"
        if visible and bar != shown:
            shown = bar
            print(f"\r{bar}\x1b[K", end="", file=sys.stderr, flush=True)

    show(0)
    try:
        yield show
    finally:
        if visible:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
