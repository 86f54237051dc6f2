"""The buffers of one group of rows, for one direction of the loop."""

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minirnn.fuse.cpu.loop import Loop
from minirnn.fuse.cpu.packing import Packing, Span, aligned
from minirnn.fuse.cpu.product import Panels
from minirnn.fuse.plan import Buffer, Place


class Memory:
    """Buffers by name, each (lines, width), cut from one block.

    Those in `brief` are needed only within a span. They are as long as the longest span, and are used again by the
    next, so they stay in the processor's cache.
    """

    def __init__(
        self, buffers: Sequence[Buffer], brief: set[str], loop: Loop, packing: Packing, H: int, longest: int, dtype: Any
    ) -> None:
        self.loop, self.packing, self.H, self.brief, self.itemsize = loop, packing, H, brief, dtype.itemsize
        lines = {
            "T": packing.entries,
            "T + 1": packing.entries + packing.rows,
            "2": 2 * packing.rows,
            "1": packing.rows,
        }
        shapes, size, unit = {}, 0, loop.panel_width
        for buffer in buffers:
            width = buffer.blocks * H
            stride = width + -width % unit if buffer in loop.padded else width
            count = 1 if buffer.weight else lines[buffer.steps]
            shapes[buffer.name] = size, longest if buffer.name in brief else count, stride, width
            size += shapes[buffer.name][1] * stride
            size += -size % unit
        block, address = aligned(size, dtype)
        self.arrays: dict[str, NDArray[Any]] = {}
        self.addresses: dict[str, tuple[int, int]] = {}  # with the stride
        for name, (start, count, stride, width) in shapes.items():
            whole = block[start : start + count * stride].reshape(count, stride)
            self.arrays[name] = whole if stride == width else whole[:, :width]
            self.addresses[name] = address + start * dtype.itemsize, stride

    def borrow(self, other: "Memory", names: Sequence[str]) -> None:
        for name in names:
            self.arrays[name], self.addresses[name] = other.arrays[name], other.addresses[name]

    def entries(self, place: Place, width: int, span: Span) -> NDArray[Any]:
        """The span's lines of a buffer that has one for each entry."""
        first, start = 0 if place.buffer.name in self.brief else span.first, place.block * self.H
        return self.arrays[place.buffer.name][first : first + span.end - span.first, start : start + width]

    def run(self, span: Span, panels: Sequence[Panels]) -> None:
        """Take the span through the compiled loop."""
        arguments = array("q", [*self.packing.addresses, self.H])
        for buffer in self.loop.buffers:
            address, stride = self.addresses[buffer.name]
            if buffer.name in self.brief:  # so that the span's first entry falls on its first line
                address -= span.first * stride * self.itemsize
            arguments.extend((address, stride))
        for matrix in panels:
            arguments.extend(matrix[1:])
        self.loop.function(arguments.buffer_info()[0], span.first_step, span.end_step)
