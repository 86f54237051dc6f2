"""The buffers of one group of rows, for one direction of the loop."""

import functools
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from minirnn.fuse.cpu.loop import Loop
from minirnn.fuse.cpu.packing import Packing, Span, aligned
from minirnn.fuse.cpu.product import Panels
from minirnn.fuse.plan import Place

# The C library hands freed memory back to the system, and getting it again costs as much as a mid-sized scan. It
# stops doing that for sizes up to the largest block that it has seen freed, so we show it one. No page is touched.
np.empty(30 * 2**20, np.uint8)


class Part(NamedTuple):
    """Where one buffer lies in a block of memory. All are counted in numbers."""

    start: int
    lines: int
    stride: int
    width: int


class Memory:
    """The loop's own buffers, cut from one block. Backward also reads those that forward has `kept`."""

    def __init__(self, loop: Loop, packing: Packing, H: int, longest: int, kept: "Memory | None" = None) -> None:
        self.loop, self.packing, self.H, self.kept = loop, packing, H, kept
        self.parts, size = _layout(loop, packing.entries, packing.rows, H, longest)
        self.block, self.address = aligned(size, loop.dtype)

    def __getitem__(self, name: str) -> NDArray[Any]:
        """The buffer as (lines, width)."""
        owner = self.kept if self.kept and name not in self.parts else self
        start, lines, stride, width = owner.parts[name]
        itemsize = self.block.itemsize
        return np.ndarray(
            (lines, width), self.block.dtype, owner.block, start * itemsize, (stride * itemsize, itemsize)
        )

    def entries(self, place: Place, width: int, span: Span) -> NDArray[Any]:
        """The span's lines of a buffer that has one for each entry."""
        first, start = 0 if place.buffer.name in self.loop.brief else span.first, place.block * self.H
        return self[place.buffer.name][first : first + span.end - span.first, start : start + width]

    def run(self, span: Span, panels: Sequence[Panels]) -> None:
        """Take the span through the compiled loop."""
        arguments, itemsize = [*self.packing.addresses, self.H], self.block.itemsize
        for name in self.loop.names:
            owner = self.kept if self.kept and name not in self.parts else self
            start, _, stride, _ = owner.parts[name]
            if name in self.loop.brief:  # so that the span's first entry falls on its first line
                start -= span.first * stride
            arguments += owner.address + start * itemsize, stride
        for matrix in panels:
            arguments += matrix[1:]
        packed = array("q", arguments)
        self.loop.function(packed.buffer_info()[0], span.first_step, span.end_step)


@functools.lru_cache(maxsize=64)
def _layout(loop: Loop, entries: int, rows: int, H: int, longest: int) -> tuple[dict[str, Part], int]:
    lines = {"T": entries, "T + 1": entries + rows, "2": 2 * rows, "1": rows}
    parts, size = {}, 0
    for buffer in loop.own_buffers:
        width = stride = buffer.blocks * H
        if buffer in loop.padded:
            stride += -width % loop.panel_width
        count = 1 if buffer.weight else lines[buffer.steps]
        parts[buffer.name] = Part(size, longest if buffer.name in loop.brief else count, stride, width)
        size += parts[buffer.name].lines * stride
        size += -size % loop.panel_width
    return parts, size
