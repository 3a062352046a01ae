"""A matplotlib backend whose `show` adds the figures to the cell's results."""

import importlib

from .results import show_figures

FigureCanvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg


def show(*_: object, **__: object) -> None:
    show_figures()
