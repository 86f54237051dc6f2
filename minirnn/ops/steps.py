"""The Steps that a cell is handed in a scan. Going forward, one makes a Record. Going back, another reads it."""

from typing import Any, NamedTuple

import numpy as np

from minirnn.ops.backend import Backend, Inputs
from minirnn.ops.cell import Step, one_or_several, pick
from minirnn.ops.cell_shapes import CellShapes
from minirnn.tensor import Array, array_module

Gates = tuple[str, ...]


class Record(NamedTuple):
    """All that backward needs from one step of forward."""

    saved: dict[str, Array]  # what the cell saved
    h: dict[Gates, Array]  # what u was multiplied by, in each product


class Product:
    """The columns of u for some neighbouring gates."""

    def __init__(self, shapes: CellShapes, u: Array, gates: Gates) -> None:
        self.columns = shapes.span(gates)
        self.u = array_module(u).ascontiguousarray(u[:, self.columns])
        self.u_transposed: Array = None  # copied when backward first needs it: that makes its products a third faster
        start, blocks = self.columns.start, [shapes.columns[gate] for gate in gates]
        self.blocks = [(slice(None), slice(block.start - start, block.stop - start)) for block in blocks]

    def split(self, a: Array) -> Any:
        """Cut `a` into its gates. Each is copied, since NumPy is slow on a part of a wider array."""
        return a if len(self.blocks) == 1 else [a[block].copy() for block in self.blocks]


class Shared:
    """What is the same at every step of one scan."""

    def __init__(self, scan: Backend, given: Inputs) -> None:
        self.cell, self.shapes, self.training, self.drawn = scan.cell, scan.shapes, scan.training, scan.drawn
        self.given, self.T, self.B = given, given.x.shape[0], given.x.shape[1]
        self.products: dict[Gates, Product] = {}  # each is made by the first step that asks for it


class ArrayStep(Step):
    """What a cell can read in both directions."""

    def __init__(self, shared: Shared, t: int, record: Record) -> None:
        self.shared, self.t, self.record, self.training = shared, t, record, shared.training
        self.valid = None if shared.given.mask is None else shared.given.mask[t]

    def vector(self, *names: str) -> Any:
        return pick(self.shared.given.vectors, names)

    def matrix(self, *names: str) -> Any:
        return pick(self.shared.given.matrices, names)

    def drawn(self, *names: str) -> Any:
        return pick({name: values[self.t] for name, values in self.shared.drawn.items()}, names)

    def load(self, *names: str) -> Any:
        return pick(self.record.saved, names)

    def dropped(self, h: Array) -> Array:
        return h if self.shared.given.dropout is None else h * self.shared.given.dropout


class ForwardStep(ArrayStep):
    def __init__(self, shared: Shared, t: int, p: Array) -> None:
        super().__init__(shared, t, Record({}, {}))
        self.p = p  # x w + b, for all the gates

    def save(self, **values: Array) -> None:
        self.record.saved.update(values)

    def input(self, *gates: str) -> Any:
        columns = self.shared.shapes.columns
        return one_or_several([self.p[:, columns[gate]].copy() for gate in gates or columns])

    def recurrent(self, h: Array, *gates: str) -> Any:
        q, product = self.multiply(h, gates)
        return product.split(q)

    def affine(self, h: Array, *gates: str) -> Any:
        """The same as `input` plus `recurrent`, with one addition for all the gates."""
        a, product = self.multiply(h, gates)
        a += self.p[:, product.columns]
        return product.split(a)

    def multiply(self, h: Array, gates: Gates) -> tuple[Array, Product]:
        """q = h u + e. The h is kept, because du = hᵀ dq."""
        shared, gates = self.shared, gates or self.shared.cell.gates
        if gates not in shared.products:
            shared.products[gates] = Product(shared.shapes, shared.given.u, gates)
        product = shared.products[gates]
        h = self.record.h[gates] = self.dropped(h)
        q = h.dot(product.u)
        if shared.given.e is not None:
            q += shared.given.e[product.columns]
        return q, product


class BackwardStep(ArrayStep):
    """Collects one step's gradients. Each backward pass makes new ones, so an interrupted pass leaves no trace."""

    def __init__(self, shared: Shared, t: int, record: Record) -> None:
        super().__init__(shared, t, record)
        self.dp: dict[str, Array] = {}
        self.dq: dict[tuple[Gates, str], Array] = {}  # by product and gate
        self.dvectors: dict[str, Array] = {}
        self.dmatrices: dict[str, Array] = {}

    def input_backward(self, **dp: Array) -> None:
        self.dp.update(dp)

    def recurrent_backward(self, **dq: Array) -> Array:
        """dh = dq uᵀ."""
        gates = tuple(dq)
        product = self.shared.products[gates]
        if product.u_transposed is None:
            product.u_transposed = product.u.T.copy() if self.shared.T > 1 else product.u.T
        self.dq.update({(gates, gate): dq_k for gate, dq_k in dq.items()})
        joined = dq[gates[0]] if len(gates) == 1 else np.concatenate(list(dq.values()), axis=1)
        return self.dropped(joined.dot(product.u_transposed))

    def vector_backward(self, **dv: Array) -> None:
        for name, rows in dv.items():
            self.dvectors[name] = self.dvectors[name] + rows if name in self.dvectors else rows

    def matrix_backward(self, **dm: Array) -> None:
        for name, share in dm.items():
            self.dmatrices[name] = self.dmatrices[name] + share if name in self.dmatrices else share
