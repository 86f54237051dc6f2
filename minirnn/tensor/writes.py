"""Noticing writes into arrays that the graph relies on. Skip this file on a first reading.

An op saves its arrays without copying them, so `w.data -= 1` between forward and backward changes
what backward reads. The arrays can't be made read-only, since the same line is a proper update
after backward. So each node keeps a fingerprint of them.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from minirnn.tensor.warnings import warn

if TYPE_CHECKING:
    from minirnn.tensor.op import Node, Op

WHOLE, SAMPLES = 512, 29


def fingerprints(arrays: Sequence[Any]) -> list[bytes]:
    """All of a small array, and evenly spaced entries of a large one. Reading from a GPU would stall it."""
    found = []
    for x in arrays:
        if type(x) is ndarray:
            found.append(x.tobytes() if x.size <= WHOLE else x.flat[:: x.size // SAMPLES + 1].tobytes())
    return found


def check_node(node: "Node") -> None:
    if fingerprints(node.input_arrays + node.output_arrays) != node.fingerprints:
        warn(
            f"An input or output of {node.name} was changed in place after its forward ran, so this gradient may be "
            "wrong. Change .data only after backward(), or give the Tensor a new array: `w.data = w.data - step`."
        )


def watched_forward(op: "Op", arrays: Sequence[Any]) -> Any:
    """Run the forward of a user's op, which might write into its inputs."""
    before = [(x, x.tobytes()) for x in arrays if type(x) is ndarray]
    result = op.forward(*arrays)
    if any(x.tobytes() != contents for x, contents in before):
        warn(
            f"{type(op).__name__}.forward wrote into one of its inputs, which has changed the caller's Tensor. "
            "Make a new array instead: write `x = x * 2`, not `x *= 2`."
        )
    return result
