"""Numbering the steps that count, so that padding takes no time and no memory.

An entry is one row at one valid step. A group's entries are numbered in order of time, and its buffers have one line
for each. The compiled loop never sees the mask: a table tells it, for each entry, which line of a buffer to use.
"""

import ctypes
import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from minirnn.fuse.plan import Place

# The table's columns. A state's buffer begins with a line for each row's initial state. A buffer that is needed for
# only a step has two lines for each row, which it uses in turn.
ENTRY, ROW, BEFORE, AFTER, THIS_TURN, NEXT_TURN = range(COLUMNS := 6)
ALIGNMENT = 64  # bytes: a vector that straddles two cache lines takes twice as long to load


class Span(NamedTuple):
    """Some consecutive steps, and their entries."""

    first_step: int
    end_step: int
    first: int
    end: int


class Packing:
    def __init__(self, valid: NDArray[np.bool_]) -> None:
        """`valid` is (T, rows)."""
        self.T, self.rows = valid.shape
        self.steps, row = np.nonzero(valid)
        self.entries, self.dense = len(row), len(row) == valid.size
        self.starts = np.concatenate([[0], np.cumsum(valid.sum(axis=1))]).astype(np.int64)  # each step's first entry

        # latest[t, row] is the line that holds the row's state before step t.
        latest = np.zeros((self.T + 1, self.rows), np.int64)
        latest[0], after = np.arange(self.rows), np.arange(self.entries) + self.rows
        latest[self.steps + 1, row] = after
        self.latest = np.maximum.accumulate(latest, axis=0)
        taken = np.cumsum(valid, axis=0)
        turn = 2 * row + (taken[self.steps, row] - 1) % 2
        self.last_turn = 2 * np.arange(self.rows) + valid.sum(axis=0) % 2
        columns = [after - self.rows, row, self.latest[self.steps, row], after, turn, turn ^ 1]
        self.table = np.stack(columns, axis=1).astype(np.int64)
        self.addresses = [self.table.ctypes.data, self.starts.ctypes.data]

    def spans(self, size: int) -> list[Span]:
        """Cut time into spans of about `size` entries."""
        if self.entries < 1.5 * size:
            return [Span(0, self.T, 0, self.entries)] if self.entries else []
        cuts = [0, *np.searchsorted(self.starts, range(size, self.entries - size // 2, size)).tolist(), self.T]
        spans = [Span(a, b, int(self.starts[a]), int(self.starts[b])) for a, b in itertools.pairwise(cuts)]
        return [span for span in spans if span.first < span.end]

    def gather(self, values: NDArray[Any], span: Span) -> NDArray[Any]:
        """The span's entries of `values`, which is (T, rows, N)."""
        first, end, a, b = span
        if self.dense:
            return values[first:end].reshape(b - a, values.shape[2])
        return values[self.steps[a:b], self.table[a:b, ROW]]

    def scatter(self, values: NDArray[Any], span: Span, entries: NDArray[Any]) -> None:
        first, end, a, b = span
        if self.dense:
            values[first:end] = entries.reshape(end - first, self.rows, values.shape[2])
        else:
            values[self.steps[a:b], self.table[a:b, ROW]] = entries


@functools.lru_cache(maxsize=16)
def unmasked(T: int, rows: int) -> Packing:
    return Packing(np.ones((T, rows), bool))


def column_of(place: Place) -> int:
    """Which of the table's columns gives the line for this place."""
    columns = {"T": (ENTRY, ENTRY), "1": (ROW, ROW), "T + 1": (BEFORE, AFTER), "2": (THIS_TURN, NEXT_TURN)}
    return columns[place.buffer.steps][place.offset]


def aligned(size: int, dtype: np.dtype[Any]) -> tuple[NDArray[Any], int]:
    """An empty array that starts on a cache line, and its address."""
    memory = np.empty(size + ALIGNMENT // dtype.itemsize, dtype)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # three times as fast as memory.ctypes.data
    skipped = -address % ALIGNMENT // dtype.itemsize
    return memory[skipped : skipped + size], address + skipped * dtype.itemsize
