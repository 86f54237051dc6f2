"""Backpropagation through time, for every cell.

Only the recurrent product has to wait for the previous step. So x w is one large product before the
forward loop, and each weight's gradient is a large product after the backward loop. That product
also does the sum over time: the same u is used at every step, so du = Σ_t h[t]ᵀ dq[t], which is
hᵀ dq with the rows of all steps stacked.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from minirnn.ops.backend import Backend, Inputs
from minirnn.ops.cell import Step, several
from minirnn.ops.steps import BackwardStep, ForwardStep, Record, Shared
from minirnn.tensor import Array, array_module


def forward_step(cell: Any, step: Step, state: Sequence[Array], valid: Array) -> Sequence[Array]:
    """Advance the states by one step. A row that is masked here (`valid`, (B, 1), is false) keeps its old states."""
    new = several(cell.forward(step, *state))
    if valid is None:
        return new
    return [np.where(by_row(valid, s), s, s_prev) for s, s_prev in zip(new, state, strict=True)]


def backward_step(
    cell: Any, step: Step, dnext: Sequence[Array], dy: Mapping[int, Array], valid: Array
) -> Sequence[Array]:
    """Take the states' gradients back by one step.

    A state is used twice: by the next step, and as this step's output if it is one. So its gradient
    is the sum of `dnext` and `dy`. A masked row only copied its states, so its gradient passes the
    cell by, unchanged.
    """
    dstate = list(dnext)
    for k, dy_k in dy.items():
        dstate[k] = dstate[k] + dy_k
    if valid is None:
        return several(cell.backward(step, *dstate))
    dprev = several(cell.backward(step, *[np.where(by_row(valid, ds), ds, 0) for ds in dstate]))
    return [np.where(by_row(valid, ds), ds_prev, ds) for ds_prev, ds in zip(dprev, dstate, strict=True)]


class Scan(Backend):
    """Run a cell along the time axis. However long the sequence, this is one node in the graph."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.running = self.runnable(self.cell)
        self.shared: Shared  # what forward leaves for backward: its inputs, and a record of each step
        self.tape: list[Record] = []

    def forward(self, *arrays: Array) -> tuple[Array, ...]:
        given = self.unpack(arrays)
        T, B, _ = given.x.shape
        given.x = masked_rows(given.x, given.mask)  # padding may hold NaN, and even 0 * NaN is NaN
        p = (given.x @ given.w).reshape(T, B, self.shapes.width)
        if given.b is not None:
            p += given.b

        self.shared, self.tape, state = Shared(self, given, T, B), [], given.state
        y = {k: array_module(p).empty((T, *state[k].shape), p.dtype) for k in self.outputs}
        for t in range(T):
            step = ForwardStep(self.shared, t, p[t])
            state = forward_step(self.running, step, state, step.valid)
            for k in y:
                y[k][t] = state[k]
            if self.needs_grad():
                self.tape.append(step.record)
        return *[self.swap(y_k) for y_k in y.values()], *[s.copy() for s in state]

    def backward(self, *doutputs: Array) -> tuple[Array, ...]:
        dy = {k: self.swap(dy_k) for k, dy_k in zip(self.outputs, doutputs, strict=False)}
        dstate: Sequence[Array] = doutputs[len(self.outputs) :]
        given, T, B = self.shared.given, self.shared.T, self.shared.B

        steps = [BackwardStep(self.shared, t, record) for t, record in enumerate(self.tape)]
        dmatrices = {name: np.zeros_like(matrix) for name, matrix in given.matrices.items()}
        for t in reversed(range(T)):
            dstate = backward_step(self.running, steps[t], dstate, {k: dy[k][t] for k in dy}, steps[t].valid)
            while steps[t].dmatrices:
                name, share = steps[t].dmatrices.pop()
                dmatrices[name] += share

        # p = x w + b, so dx = dp wᵀ, dw = xᵀ dp and db = Σ dp. Each gate has its own columns of w.
        dx = np.zeros_like(given.x) if self.needs_grad(0) else None
        dw = np.zeros_like(given.w)
        db = None if given.b is None else np.zeros_like(given.b)
        for gate, columns in self.shapes.columns.items():
            dp = self.all_steps([step.dp.get(gate) for step in steps], columns.stop - columns.start)
            dw[:, columns] = given.x.T @ dp
            if dx is not None:
                dx += dp @ given.w[:, columns].T
            if db is not None:
                db[columns] = dp.sum(axis=0)

        # q = h u + e, so du = hᵀ dq and de = Σ dq. Most cells make one such product, for all their gates.
        du = None if given.u is None else np.zeros_like(given.u)
        de = None if given.e is None else np.zeros_like(given.e)
        for gates in self.shared.products:
            assert du is not None
            h = self.all_steps([record.h.get(gates) for record in self.tape], len(du))
            for gate in gates:
                columns = self.shapes.columns[gate]
                dq = self.all_steps([step.dq.get((gates, gate)) for step in steps], columns.stop - columns.start)
                du[:, columns] += h.T @ dq
                if de is not None:
                    de[columns] += dq.sum(axis=0)

        H = self.shapes.H
        dvectors = {v: self.all_steps([step.dvectors.get(v) for step in steps], H).sum(axis=0) for v in given.vectors}
        dx = None if dx is None else dx.reshape(T, B, len(dw))
        return self.pack(Inputs(dx, dw, du, db, de, dvectors, dmatrices, None, None, dstate))

    def all_steps(self, values: Iterable[Array], width: int) -> Array:
        """Stack one (B, width) value from each step into (TB, width). None, or a masked row, counts as zeros."""
        given = self.shared.given
        zeros = array_module(given.w).zeros((self.shared.B, width), given.w.dtype)
        stacked = np.concatenate([zeros[:0], *[zeros if value is None else value for value in values]])
        return masked_rows(stacked, given.mask)


def masked_rows(x: Array, mask: Array) -> Array:
    """`x` with a row for each step of each sequence, (TB, N), and zeros in the rows that are masked."""
    x = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return x if mask is None else np.where(mask.reshape(len(x), 1), x, 0)


def by_row(valid: Array, state: Array) -> Array:
    """Shape `valid` so that one entry covers a whole row of `state`, which may be a matrix."""
    axes = getattr(state, "ndim", 2)
    return valid if axes == 2 else valid.reshape(len(valid), *[1] * (axes - 1))
