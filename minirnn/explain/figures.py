"""Making a Matplotlib figure that shows itself in Jupyter, without touching pyplot's global state."""

import importlib.util
import io
from collections.abc import Iterator
from typing import Any

from minirnn.extras import in_browser, require
from minirnn.terminal import printable

BLUE, ORANGE, GREY = "#3582dd", "#e06c0b", "#777777"


class NoPlot:
    """Takes the place of a figure, its axes or pyplot in a browser that lacks Matplotlib, so that a chapter goes on.

    It ignores every instruction to draw, and shows as a note. It is false, so `if figure:` asks for a real one.
    """

    def __getattr__(self, name: str) -> "NoPlot":
        if name.startswith("_"):  # Jupyter is asking how to show it
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **options: Any) -> "NoPlot":
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(())  # it holds no lines

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "There is no plot here, because this browser's Python lacks Matplotlib. The chapter's web page shows it."

    def subplots(self, nrows: int = 1, ncols: int = 1, **options: Any) -> tuple["NoPlot", Any]:
        if nrows * ncols == 1:
            return self, self
        return self, [self] * (nrows * ncols)

    def show(self) -> None:
        print(self)


def pyplot() -> Any:
    """`matplotlib.pyplot`, or in a browser that lacks it, a stand-in that shows a note in place of each plot."""
    if _cannot_plot():
        return NoPlot()
    return require("matplotlib.pyplot", "notebooks", "Plotting")


def _cannot_plot() -> bool:
    return in_browser() and importlib.util.find_spec("matplotlib") is None


def figure(width: float = 6.4, height: float = 3.4, rows: int = 1, **options: Any) -> tuple[Any, Any]:
    """Return a figure and its column of axes."""
    if _cannot_plot():
        return NoPlot(), [NoPlot()] * rows
    fig = require("matplotlib.figure", "notebooks", "Plotting").Figure((width, height), dpi=100, layout="constrained")

    def png() -> bytes:
        data = io.BytesIO()
        fig.savefig(data, format="png")
        return data.getvalue()

    fig._repr_png_ = png
    axes = fig.subplots(rows, squeeze=False, **options)[:, 0]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return fig, axes


def literal(text: object) -> str:
    """A user's text as a label. Matplotlib would read what stands between two $ signs as maths."""
    return printable(text).replace("$", r"\$").replace("\n", "↵")
