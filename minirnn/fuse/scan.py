"""The scan of ops/time_loop.py, with a compiled program in place of the cell's own lines."""

from typing import Any

import numpy as np

from minirnn.fuse import per_step
from minirnn.fuse.buffers import Buffers
from minirnn.fuse.plan import Program, plan
from minirnn.ops.backend import Backend, Inputs
from minirnn.symbolic.features import check_elementwise, kinds_of
from minirnn.symbolic.recording import StepOptions
from minirnn.tensor import Array, Tensor, TensorLike
from minirnn.tensor.mode import mode


class FusedScan(Backend):
    """Takes the place of the scan `plain`. The program is fixed before forward, so later settings don't matter."""

    def __init__(self, plain: Backend) -> None:
        super().__init__(plain.cell, plain.shapes.H, plain.time_major, plain.outputs, plain.training, plain.drawn)
        self.plain = plain
        self.program: Program
        self.given: Inputs  # what forward leaves for backward, which only reads it
        self.kept: Buffers

    def __call__(self, *inputs: TensorLike) -> Any:
        _, w, _, b, _, mask, dropout, *_ = inputs
        if w.dtype.char not in "fd":  # there are kernels for float32 and float64 only
            return self.plain(*inputs)
        check_elementwise(self.cell, self.shapes, self.drawn, "fused")
        options = StepOptions(
            bias=b is not None,
            second_bias=b is not None and b.ndim == 2,
            masked=mask is not None,
            dropout=dropout is not None,
            outputs=self.outputs,
            with_backward=mode.recording and any(isinstance(x, Tensor) and x.requires_grad for x in inputs),
            training=self.training,
            drawn=kinds_of(self.drawn),
            dtype=w.dtype,
        )
        self.program = plan(self.cell, options)
        if not self.program.complete:  # the plain loop can run its forward, and says what its backward lacks
            return self.plain(*inputs)
        return super().__call__(*inputs)

    def forward(self, *arrays: Array) -> tuple[Array, ...]:
        given = self.given = self.unpack(arrays)
        T, B, _ = given.x.shape
        given.x = _rows(given.x, given.mask)  # padding may hold NaN, and even 0 * NaN is NaN
        named = {"xw": given.x @ given.w, "b": given.b, "e": given.e, "mask": given.mask, "dropout": given.dropout}
        if given.vectors:
            named["vectors"] = np.stack(list(given.vectors.values()))
        for k, values in enumerate(self.drawn.values()):
            named[f"drawn{k}"] = values.astype(given.w.dtype, copy=False)
        buffers = self.kept = Buffers(T, B, self.shapes.H, given.w, named)

        states = [buffers.array(buffer) for buffer in self.program.states]
        for history, initial in zip(states, given.state, strict=True):
            history[0] = initial
        per_step.run(self.program.forward, buffers, given.u, backward=False)
        del buffers.arrays["xw"]  # the largest buffer, and backward doesn't need it
        return *[self.swap(states[k][1:]) for k in self.outputs], *[s[T % len(s)].copy() for s in states]

    def backward(self, *doutputs: Array) -> tuple[Array, ...]:
        given, program = self.given, self.program
        buffers = self.through_time(doutputs)
        T, B, H = buffers.T, buffers.B, buffers.H

        # The kernels have put zeros in the masked rows of dp and dq.
        dp = buffers.array(program.dp).reshape(T * B, self.shapes.width)
        du = None if given.u is None else np.zeros_like(given.u)
        de = None if given.e is None else np.zeros_like(given.e)
        for product, dq_place in program.dq:
            assert du is not None
            columns = product.columns(H)
            width = columns.stop - columns.start
            dq = buffers.view(dq_place, width).reshape(T * B, width)
            du[:, columns] += _rows(buffers.view(product.source, H)[:T], given.mask).T @ dq
            if de is not None:
                de[columns] += dq.sum(axis=0)

        dx = (dp @ given.w.T).reshape(T, B, len(given.w)) if self.needs_grad(0) else None
        dw = given.x.T @ dp
        db = None if given.b is None else dp.sum(axis=0)
        dvectors = {name: buffers.arrays["dvectors"][:, k].sum(axis=0) for k, name in enumerate(given.vectors)}
        dstate = [buffers.array(buffer)[0] for buffer in program.dstates]
        return self.pack(Inputs(dx, dw, du, db, de, dvectors, {}, None, None, dstate))

    def through_time(self, doutputs: tuple[Array, ...]) -> Buffers:
        """Run the backward loop. Each pass writes into new buffers, so an interrupted one leaves no trace."""
        kept, program = self.kept, self.program
        dy = {
            f"dy{k}": self.swap(dy_k).astype(kept.dtype, copy=False)
            for k, dy_k in zip(self.outputs, doutputs, strict=False)
        }
        buffers = kept.extended(dy)
        if self.given.vectors:
            buffers.arrays["dvectors"] = kept.xp.zeros((kept.B, len(self.given.vectors), kept.H), kept.dtype)
        for buffer, dfinal in zip(program.dstates, doutputs[len(self.outputs) :], strict=True):
            buffers.array(buffer)[kept.T % 2] = dfinal
        per_step.run(program.backward, buffers, self.given.u, backward=True)
        for name in dy:
            del buffers.arrays[name]
        return buffers


def _rows(x: Array, mask: Array) -> Array:
    """(T, B, N) as (TB, N), with zeros in the rows that are masked."""
    T, B, N = x.shape
    return (x if mask is None else np.where(mask, x, 0)).reshape(T * B, N)
