"""What is different in a notebook, which shows only the last value of a cell."""

import sys
from collections.abc import Sequence
from typing import Any

from minirnn.display import Block, Blocks

_unseen: list["MustBeSeen"] = []


def shell() -> Any:
    """The IPython shell that is running, or None. IPython is never imported for this."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def in_notebook() -> bool:
    return hasattr(shell(), "kernel")


class MustBeSeen(Blocks):
    """A report that a notebook shows exactly once, whether or not it is the cell's last value."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        super().__init__(blocks)
        if running := shell():
            _unseen.append(self)
            if show_unseen not in running.events.callbacks["post_run_cell"]:
                running.events.register("post_run_cell", show_unseen)

    def blocks(self) -> list[Block]:
        if self in _unseen:  # it is being printed or displayed
            _unseen.remove(self)
        return super().blocks()


def show_unseen(cell_result: Any = None) -> None:
    """IPython calls this at the end of each cell."""
    while _unseen:
        sys.modules["IPython"].display.display(_unseen.pop(0))
