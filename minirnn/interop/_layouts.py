"""The three ways in which frameworks' weights differ: the order of the gates, a transpose, and a second bias.

These functions work on arrays and on Tensors alike. An order is a string with a letter for each
gate. minirnn's own are "ifgo" for the LSTM, "zrn" for the GRU, and "h" for the plain RNN.
"""

from typing import NamedTuple

import numpy as np

from minirnn.ops import cells
from minirnn.ops.cell import Cell
from minirnn.tensor import Array

# By the number of gates. PyTorch, SINGA and nnabla follow cuDNN.
CUDNN_ORDER = {4: "ifgo", 3: "rzn", 1: "h"}
ONNX_ORDER = {4: "iofg", 3: "zrn", 1: "h"}


class Weights(NamedTuple):
    """One direction of one layer, as `ops.scan` takes it."""

    w: Array
    u: Array
    b: Array = None
    vectors: Array = None
    projection: Array = None  # (H, P), for an LSTM with proj_size


def reorder(a: Array, source: str, target: str) -> Array:
    """Rearrange the blocks along the last axis of `a`, from the gate order `source` to `target`."""
    blocks = dict(zip(source, np.split(a, len(source), -1), strict=True))
    return np.concatenate([blocks[gate] for gate in target], -1)


def from_rows(cell: Cell, orders: dict[int, str], w: Array, u: Array, b: Array = None, e: Array = None) -> Weights:
    """Convert from a row per unit, w (GH, I) and u (GH, H), with a bias for each product, b and e (GH,)."""
    if b is not None:
        # The reset-after GRU scales e by r. Every other cell sees only the sum of the two biases.
        b = np.stack([b, e]) if isinstance(cell, cells.GRU) else b + e
    source, target = orders[len(cell.gates)], "".join(cell.gates)
    return Weights(*[None if a is None else reorder(a, source, target) for a in (w.T, u.T, b)])


def to_rows(cell: Cell, orders: dict[int, str], weights: Weights) -> list[Array]:
    """The inverse of `from_rows`: return w and u, then b and e if there is a bias. A single bias becomes b."""
    source, target = "".join(cell.gates), orders[len(cell.gates)]
    rows = [reorder(weights.w, source, target).T, reorder(weights.u, source, target).T]
    if weights.b is None:
        return rows
    b = reorder(weights.b, source, target)
    return [*rows, *b] if b.ndim == 2 else [*rows, b, np.zeros_like(b)]
