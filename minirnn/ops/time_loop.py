"""Backpropagation through time, for every cell.

Only the recurrent product has to wait for the previous step. So x w is one large product before the
forward loop, and each weight's gradient is a large product after the backward loop. That product
also does the sum over time: the same u is used at every step, so du = Σ_t h[t]ᵀ dq[t], which is
hᵀ dq with the rows of all steps stacked.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minirnn.ops.backend import Backend, Inputs
from minirnn.ops.cell import Step, several
from minirnn.ops.steps import BackwardStep, ForwardStep, Record, Shared
from minirnn.tensor import Array, array_module
from minirnn.tensor.devices import zero_rows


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
        self.running = self.runnable(self.cell)  # for an LSTM, just a copy of the cell
        self.shared: Any = None  # what forward leaves for backward: its inputs, as a Shared,
        self.tape: list[Record] = []  # and a record of each step

    def forward(self, *arrays: Array) -> tuple[Array, ...]:
        given = self.unpack(arrays)
        T, B, I = given.x.shape
        if given.mask is not None:
            given.x = np.where(given.mask, given.x, 0)  # padding may hold NaN, and even 0 * NaN is NaN
        p = (given.x.reshape(T * B, I) @ given.w).reshape(T, B, self.shapes.width)
        if given.b is not None:
            p += given.b

        self.shared, self.tape, state = Shared(self, given), [], given.state
        y = {k: array_module(p).empty((T, *state[k].shape), p.dtype) for k in self.outputs}
        for t in range(T):
            step = ForwardStep(self.shared, t, p[t])
            state = forward_step(self.running, step, state, step.valid)
            for k in self.outputs:
                y[k][t] = state[k]
            if self.needs_grad():
                self.tape.append(step.record)
        return *[self.swap(y[k]) for k in self.outputs], *[s.copy() for s in state]

    def backward(self, *doutputs: Array) -> tuple[Array, ...]:
        dsequences, dstate = doutputs[: len(self.outputs)], list(doutputs[len(self.outputs) :])
        dy = {k: self.swap(dy_k) for k, dy_k in zip(self.outputs, dsequences, strict=True)}
        dmatrices = {name: np.zeros_like(matrix) for name, matrix in self.shared.given.matrices.items()}

        steps = [BackwardStep(self.shared, t, record) for t, record in enumerate(self.tape)]
        for t in reversed(range(len(steps))):
            dy_t = {k: dy[k][t] for k in self.outputs}
            dstate = list(backward_step(self.running, steps[t], dstate, dy_t, steps[t].valid))
            for name in dmatrices:  # as large as a weight, so each step's share is added at once
                dmatrices[name] += steps[t].dmatrices.pop(name, 0)

        du, de = self.recurrent_gradients(steps)
        dx, dw, db = self.input_gradients(steps)
        dvectors = {name: self.vector_gradient(steps, name) for name in self.cell.vectors}
        return self.pack(Inputs(dx, dw, du, db, de, dvectors, dmatrices, mask=None, dropout=None, state=dstate))

    def recurrent_gradients(self, steps: list[BackwardStep]) -> tuple[Array, Array]:
        """q = h u + e, so du = hᵀ dq and de = Σ dq.

        An LSTM makes one such product, for the gates ("i", "f", "g", "o"), so the outer loop runs once.
        """
        du, de = zeros_like(self.shared.given.u), zeros_like(self.shared.given.e)
        for gates in self.shared.products:
            h = self.stacked([record.h.get(gates) for record in self.tape], len(du))
            for gate in gates:
                dq = self.stacked([step.dq.get((gates, gate)) for step in steps], self.shapes.widths[gate])
                du[:, self.shapes.columns[gate]] += h.T @ dq
                if de is not None:
                    de[self.shapes.columns[gate]] += dq.sum(axis=0)
                del dq  # before the next one is made
        return du, de

    def input_gradients(self, steps: list[BackwardStep]) -> tuple[Array, Array, Array]:
        """p = x w + b, so dx = dp wᵀ, dw = xᵀ dp and db = Σ dp. Each gate has its own columns of w and b."""
        given = self.shared.given
        x, w, b = given.x.reshape(self.shared.T * self.shared.B, len(given.w)), given.w, given.b
        dx, dw, db = zeros_like(x if self.needs_grad(0) else None), zeros_like(w), zeros_like(b)
        for gate, columns in self.shapes.columns.items():
            dp = self.stacked([step.dp.get(gate) for step in steps], self.shapes.widths[gate])
            dw[:, columns] = x.T @ dp
            if dx is not None:
                dx += dp @ w[:, columns].T
            if db is not None:
                db[columns] = dp.sum(axis=0)
        return None if dx is None else dx.reshape(given.x.shape), dw, db

    def vector_gradient(self, steps: list[BackwardStep], name: str) -> Array:
        """Every row of every step uses the same vector, so its gradient is the sum over both."""
        return self.stacked([step.dvectors.get(name) for step in steps], self.shapes.H).sum(axis=0)

    def stacked(self, values: list[Array], width: int) -> Array:
        """Stack a (B, width) value from each step into (TB, width). None, or a masked row, counts as zeros."""
        given = self.shared.given
        zeros = array_module(given.w).zeros((self.shared.B, width), given.w.dtype)
        rows = np.concatenate([zeros if value is None else value for value in values] or [zeros[:0]])
        if given.mask is not None:  # such a row was given a zero gradient, but an infinite slope makes that NaN
            zero_rows(rows, ~given.mask.reshape(len(rows)))
        return rows


def by_row(valid: Array, state: Array) -> Array:
    """Shape `valid` so that one entry covers a whole row of `state`, which may be a matrix."""
    axes = getattr(state, "ndim", 2)
    return valid if axes == 2 else valid.reshape(len(valid), *[1] * (axes - 1))


def zeros_like(weight: Array) -> Array:
    """Where a weight's gradient starts from. A weight that is left out, such as a bias, has none."""
    return None if weight is None else np.zeros_like(weight)
