"""Printing to a terminal, for every part of minirnn that does."""

import io
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console

from minirnn.extras import in_browser

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def console(stderr: bool = False) -> Console:
    """Return a console that prints strings as they are: no markup, and no crash on a character it can't encode."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper) and stream.errors in ("strict", "surrogateescape"):
        stream.reconfigure(errors="backslashreplace")
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: object) -> str:
    """Spell out the control characters in a user's text, so that it can't move the cursor or recolour the screen."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode("ascii"), str(text))


@contextmanager
def stages(title: str, names: Sequence[str], patience: float = 1.0) -> Iterator[Callable[[str], None]]:
    """A bar for work in named stages, which appears after `patience` seconds and is wiped at the end.

    It is one line that is written over, since Jupyter shows that too, and rich's live bar needs widgets there.
    """
    in_jupyter = "ipykernel" in sys.modules
    stream = sys.stdout if in_jupyter else sys.stderr  # Jupyter paints stderr red, even once it is wiped
    is_seen = in_jupyter or (stream is not None and stream.isatty())
    if not is_seen or in_browser():  # a browser has no thread for the timer
        yield lambda name: None
        return
    stage, width = names[0], 0

    def draw() -> None:
        nonlocal width
        done = 4 * names.index(stage)
        line = f"{title} [{'#' * done}{'.' * (4 * len(names) - done)}] {stage}"
        width = max(width, len(line))
        print(f"\r{line:{width}}", end="", file=stream, flush=True)

    def announce(name: str) -> None:
        nonlocal stage
        stage = name
        if width:
            draw()

    timer = threading.Timer(patience, draw)  # patience may run out in the middle of a long stage
    timer.start()
    try:
        yield announce
    finally:
        timer.cancel()
        timer.join()
        if width:
            print(f"\r{'':{width}}\r", end="", file=stream, flush=True)
