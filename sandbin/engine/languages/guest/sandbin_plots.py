"""A matplotlib backend whose `show` saves each open figure in the run's working folder."""

import importlib
import itertools

FigureCanvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg
_numbers = itertools.count(1)


def show(*_: object, **options: object) -> None:
    """Closes the figures too, as their user would, unless told not to block."""
    pyplot = importlib.import_module("matplotlib.pyplot")
    for number in pyplot.get_fignums():
        # A tight box takes in the labels and legends that lie outside the figure.
        pyplot.figure(number).savefig(f"/work/plot-{next(_numbers):03}.png", bbox_inches="tight")
    if options.get("block") is not False:
        pyplot.close("all")
