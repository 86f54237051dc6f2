"""The same recurrence as `Scan`, left to autodiff.

The cell's forward runs on Tensors, so every gate at every step becomes a node in the graph, and the
cell's own backward is never called. It is much slower, but it is a second opinion on a hand-derived
backward, and its gradients can be differentiated again.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from minirnn.ops.arithmetic import matmul, multiply, where
from minirnn.ops.backend import Backend, Inputs
from minirnn.ops.cell import Cell, Step, one_or_several, pick
from minirnn.ops.shapes import split, stack, unstack
from minirnn.ops.time_loop import by_row, forward_step
from minirnn.tensor import Array, Tensor, grad, no_grad
from minirnn.tensor.tensor import as_tensor


class GraphStep(Step):
    """Step t's forward, on Tensors. `p` is x w + b, with the gates along its last axis."""

    def __init__(self, scan: Backend, given: Inputs, p: Tensor, t: int = 0) -> None:
        self.scan, self.given, self.t, self.training = scan, given, t, scan.training
        self.valid = None if given.mask is None else given.mask[t]
        self.p = dict(zip(scan.cell.gates, self.blocks(p, scan.cell.gates), strict=True))
        self.saved: dict[str, Tensor] = {}

    def input(self, *gates: str) -> Any:
        return pick(self.p, gates)

    def recurrent(self, h: Array, *gates: str) -> Any:
        given, columns = self.given, self.scan.shapes.span(gates or self.scan.cell.gates)
        h = self.shielded(h if given.dropout is None else multiply(h, given.dropout), zeroed=True)
        q = matmul(h, given.u[:, columns] if gates else given.u)
        if given.e is not None:
            q = q + (given.e[columns] if gates else given.e)
        return one_or_several(self.blocks(q, gates or self.scan.cell.gates))

    def vector(self, *names: str) -> Any:
        return one_or_several([self.shielded(self.given.vectors[name]) for name in names or self.given.vectors])

    def matrix(self, *names: str) -> Any:
        return pick(self.given.matrices, names)

    def drawn(self, *names: str) -> Any:
        return pick({name: values[self.t] for name, values in self.scan.drawn.items()}, names)

    def save(self, **values: Array) -> None:
        self.saved.update(values)

    def load(self, *names: str) -> Any:
        return pick(self.saved, names)

    def blocks(self, a: Tensor, gates: tuple[str, ...]) -> Sequence[Tensor]:
        first, *starts = [self.scan.shapes.columns[gate].start for gate in gates]
        return split(self.shielded(a), [start - first for start in starts], axis=-1)

    def shielded(self, x: Array, zeroed: bool = False) -> Array:
        """A masked row's gradient is zero, but zero times an infinite slope is NaN. This keeps that from x."""
        if self.valid is None or not isinstance(x, Tensor):
            return x
        valid = self.valid if x.ndim == 1 else by_row(self.valid, x)
        return where(valid, x, 0 if zeroed else x.detach())


def unroll(scan: Backend, cell: Cell, inputs: Sequence[Any]) -> tuple[Tensor, ...]:
    """Take what `scan` takes, and return what it returns."""
    given, shielded = scan.unpack(inputs), _Shielded(scan.runnable(cell))
    x = given.x if given.mask is None else where(given.mask, given.x, 0)
    p = matmul(x, given.w) if given.b is None else matmul(x, given.w) + given.b

    history: list[Sequence[Tensor]] = [[as_tensor(s, "unroll", "the state") for s in given.state]]
    for t, p_t in enumerate(unstack(p)):
        step = GraphStep(scan, given, p_t, t)
        history.append(forward_step(shielded, step, history[-1], step.valid))
    sequences = [stack([state[k] for state in history])[1:] for k in scan.outputs]
    return *map(scan.swap, sequences), *history[-1]


class _Shielded:
    def __init__(self, cell: Any) -> None:
        self.cell = cell

    def forward(self, step: GraphStep, *state: Tensor) -> Any:
        return self.cell.forward(step, *map(step.shielded, state))


def gradients_as_graph(scan: Backend, inputs: Sequence[Any], doutputs: Sequence[Tensor]) -> list[Any]:
    """A scan writes into arrays, which Tensors don't allow. So build the same steps from small ops instead."""
    # Each input gets a node of its own, so that `grad` counts only the routes through this scan.
    inputs = [x.copy() if isinstance(x, Tensor) else x for x in inputs]
    wanted = [x for x in inputs if isinstance(x, Tensor)]
    outputs = unroll(scan, copy.copy(scan.cell_as_called), inputs)
    with no_grad():
        again = unroll(scan, copy.copy(scan.cell_as_called), inputs)
    if not np.array_equal(outputs[0].data, again[0].data, equal_nan=True):  # a cell that draws random numbers
        raise ValueError(f"{type(scan.cell).__name__} gives another result each time it runs")
    gradients = dict(zip(wanted, grad(outputs, wanted, doutputs, create_graph=True), strict=True))
    return [gradients[x] if isinstance(x, Tensor) else None for x in inputs]
