"""A cell's sizes for H units, with the defaults filled in."""

import itertools
from typing import Any

import numpy as np

from minirnn.ops.cell import Cell, Step, several
from minirnn.tensor import Array


class CellShapes:
    def __init__(self, cell: Cell, H: int) -> None:
        declared, widths = cell.shapes(H), cell.gate_widths(H)
        self.widths = {gate: widths.get(gate, H) for gate in cell.gates}
        ends = list(itertools.accumulate(self.widths.values(), initial=0))
        self.H, self.width = H, ends[-1]  # `width` is that of all the gates together: GH for the usual cell
        self.columns = {gate: slice(ends[k], ends[k + 1]) for k, gate in enumerate(cell.gates)}
        self.matrices = {name: declared.get(name, (H, H)) for name in cell.matrices}
        # An output that is no state is carried as one, so that a masked step holds it too.
        output = cell.output_name or cell.states[0]
        self.carried = {name: declared.get(name, (H,)) for name in (*cell.states, output)}
        self.output = list(self.carried).index(output)
        self.u = (self.carried[cell.states[0]][-1], self.width) if cell.has_u else None

    def span(self, gates: tuple[str, ...]) -> slice:
        """The columns of these neighbouring gates."""
        return slice(self.columns[gates[0]].start, self.columns[gates[-1]].stop)


class OutputAsState:
    """Lets the loop carry a cell's separate output. No step reads the last one's output, so its gradient is zero."""

    def __init__(self, cell: Any) -> None:
        self.cell = cell

    def forward(self, step: Step, *carried: Array) -> Any:
        return self.cell.forward(step, *carried[:-1])

    def backward(self, step: Step, *dcarried: Array) -> Any:
        return *several(self.cell.backward(step, *dcarried)), np.zeros_like(dcarried[-1])
