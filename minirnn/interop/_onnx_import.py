"""Turning ONNX's LSTM, GRU and RNN nodes into a layer."""

import itertools
from typing import Any

import numpy as np

from minirnn import ops
from minirnn.files import PathLike
from minirnn.interop._exchange import build, choose, refuse
from minirnn.interop._layouts import ONNX_ORDER, Weights, from_rows
from minirnn.interop._onnx_export import DIRECTIONS_AXIS, MERGES
from minirnn.interop._onnx_graph import Node, StoredGraph
from minirnn.interop._sizes import Sizes
from minirnn.layers import Recurrent
from minirnn.ops import cells
from minirnn.ops.cell import Cell

ACTIVATIONS = {"LSTM": [b"sigmoid", b"tanh", b"tanh"], "GRU": [b"sigmoid", b"tanh"], "RNN": [b"tanh"]}
DIRECTIONS = {b"forward": 1, b"reverse": 1, b"bidirectional": 2}
KNOWN_ATTRIBUTES = {
    "activation_alpha", "activation_beta", "activations", "direction", "hidden_size", "input_forget", "layout",
    "linear_before_reset", "output_sequence",
}  # fmt: skip
X, W, R, B, SEQUENCE_LENS, INITIAL_H, INITIAL_C, P = range(8)  # a node's inputs
REARRANGEMENTS = (
    "Identity",
    "Expand",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
    "Cast",
)


class ReverseDirection(Recurrent):
    """ONNX's direction="reverse". Like `go_backwards` it reads from the end, but its outputs are in input order."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        result = super().forward(*args, **kwargs)
        y = result[0] if self.return_state else result
        if self.return_sequences:
            y = ops.reverse_time(y, time_major=self.time_major)
        return (y, result[1]) if self.return_state else y


def from_onnx(path: PathLike, *, name: str | None = None, **flags: Any) -> Recurrent:
    """Return the layer for the recurrent nodes of an ONNX model, which must be one stack, or for the node `name`.

    The layer takes in a transpose or a reversal of time just before the first node, and a merge of the
    directions just after the last. The rest of the graph is left out. It returns sequences if the graph
    uses Y, with the directions side by side. `sequence_lens` is its `lengths`.

    `flags` are the layer's, such as `return_state=True`, and take precedence.
    """
    graph = StoredGraph(where := f"from_onnx: {path}", path)
    nodes = [node for node in graph.nodes if node.kind in ACTIVATIONS]
    if not nodes:
        raise ValueError(f"{where}: the graph has no LSTM, GRU or RNN node.")
    names = [node.name for node in nodes]
    if name is not None:
        nodes = [nodes[names.index(choose(where, names, name))]]
    cell, direction = _cell(where, nodes[0]), nodes[0].attributes.get("direction", b"forward")
    for lower, upper in itertools.pairwise(nodes):
        _cell(where, upper)
        if _settings(lower) != _settings(upper) or not _feeds_directly(graph, lower, upper):
            raise ValueError(f"{where}: the recurrent nodes are not one stack. Pass name= with one of {names}.")

    sizes = Sizes(where, G=len(cell.gates), D=DIRECTIONS[direction])
    weights = [one for node in nodes for one in _weights(graph, sizes, cell, node, node is nodes[0])]
    defaults = {"dtype": sizes.dtype, **_flags_before(graph, nodes[0]), **_flags_after(graph, nodes[-1])}
    defaults["zero_output_for_mask"] = flags.get("return_sequences", defaults["return_sequences"])
    kind = ReverseDirection if direction == b"reverse" else None
    return build(where, cell, weights, sizes["D"], defaults | flags, kind)


def _cell(where: str, node: Node) -> Cell:
    attributes, usual = node.attributes, ACTIVATIONS[node.kind]
    direction, given = attributes.get("direction", b"forward"), attributes.get("activations", usual)
    if not isinstance(direction, bytes) or direction not in DIRECTIONS:
        raise ValueError(f"{where}: {node.name} has direction={direction!r}, expected one of {list(DIRECTIONS)}.")
    used = [_lower_case(name) for name in given] if isinstance(given, list) else given
    relu = node.kind == "RNN" and used in ([b"relu"], [b"relu", b"relu"])
    refuse(
        f"{where}: {node.name}",
        {
            f"activations={given}": not relu and used not in (usual, usual * 2),
            "input_forget=1": attributes.get("input_forget"),
            **{str(key): True for key in attributes if key not in KNOWN_ATTRIBUTES},  # clip bounds the pre-activations
        },
    )
    if node.kind == "GRU":
        return cells.GRU() if attributes.get("linear_before_reset") else cells.ResetBeforeGRU()
    if node.kind == "LSTM":
        return cells.LSTM(peephole=bool(node.input(P)))
    return cells.RNN("relu" if relu else "tanh")


def _lower_case(name: Any) -> Any:
    """A damaged file may have a number where a name belongs."""
    return name.lower() if isinstance(name, bytes) else name


def _weights(graph: StoredGraph, sizes: Sizes, cell: Cell, node: Node, first: bool) -> list[Weights]:
    def stored(k: int, role: str, layout: str) -> Any:
        if (array := graph.constant(node.input(k))) is None:
            raise ValueError(
                f"{sizes.where}: {role} of {node.name} is missing, or computed by the graph, but it must be stored "
                "in the file. Export the model with its parameters and with constant folding."
            )
        return sizes.stored(f"{role} of {node.name}", array, layout)

    refuse(
        f"{sizes.where}: {node.name}",
        {
            "a stored sequence_lens": graph.constant(node.input(SEQUENCE_LENS)) is not None,
            "a stored initial_h that isn't zero": _stored_and_nonzero(graph, node.input(INITIAL_H)),
            "a stored initial_c that isn't zero": _stored_and_nonzero(graph, node.input(INITIAL_C)),
        },
    )
    arrays = [stored(R, "R", "D, GH, H")]
    arrays.insert(0, stored(W, "W", "D, GH, I" if first else "D, GH, DH"))
    if (hidden_size := node.attributes.get("hidden_size", sizes["H"])) != sizes["H"]:
        raise ValueError(f"{sizes.where}: {node.name} has hidden_size={hidden_size}, but R is for {sizes['H']} units.")
    if node.input(B):
        arrays += np.split(stored(B, "B", "D, 2GH"), 2, axis=1)
    weights = [from_rows(cell, ONNX_ORDER, *direction) for direction in zip(*arrays, strict=True)]
    if cell.vectors:
        peepholes = stored(P, "P", "D, 3H").reshape(sizes["D"], 3, -1)[:, [0, 2, 1]]  # from i, o, f
        weights = [one._replace(vectors=vectors) for one, vectors in zip(weights, peepholes, strict=True)]
    return weights


def _stored_and_nonzero(graph: StoredGraph, value: str) -> bool:
    value = graph.origin(value, REARRANGEMENTS)
    array, maker = graph.constant(value), graph.maker(value)
    if maker.kind == "ConstantOfShape" and "value" in maker.attributes:
        array = graph.array(value, maker.attributes["value"])
    return array is not None and bool(np.any(array))


def _settings(node: Node) -> tuple[Any, ...]:
    """What the layers of a stack must share."""
    return node.kind, node.attributes, node.input(SEQUENCE_LENS), bool(node.input(B)), bool(node.input(P))


def _feeds_directly(graph: StoredGraph, lower: Node, upper: Node) -> bool:
    """Is the upper node's X, (T, B, DH), the lower node's Y, (T, D, B, H), and nothing else?"""
    step = graph.maker(upper.input(X))
    if step.kind == "Squeeze":
        plain = step.attributes.get("axes", graph.integers(step.input(1))) in ([1], [DIRECTIONS_AXIS])
    else:
        plain = step.kind == "Reshape" and (graph.integers(step.input(1)) or [])[:-1] == [0, 0]
        step = graph.maker(step.input(0))
        plain = plain and _transposes(step, [0, 2, 1, 3])
    return plain and not upper.attributes.get("layout") and graph.origin(step.input(0)) == lower.outputs.get(0)


def _flags_before(graph: StoredGraph, node: Node) -> dict[str, Any]:
    """Read the axis order and the direction of time from what leads to the first node."""
    time_major, reverse = not node.attributes.get("layout"), node.attributes.get("direction") == b"reverse"
    step = graph.maker(node.input(X))
    if step.kind == "Slice" and time_major and not reverse:
        start, end, axis, stride = (graph.integers(step.input(k)) for k in range(1, 5))
        if (start, axis, stride) == ([-1], [0], [-1]) and end and end[0] < -(2**30):
            reverse, step = True, graph.maker(step.input(0))
    return {"time_major": time_major != _transposes(step, [1, 0, 2]), "go_backwards": reverse}


def _flags_after(graph: StoredGraph, node: Node) -> dict[str, Any]:
    """Read which output is used, and how the directions are merged, from what follows the last node."""
    y = node.outputs.get(0, "")
    sequences = y in graph.outputs or bool(graph.users(y))
    users = graph.users(y if sequences else node.outputs.get(1, ""))
    merge_mode: str | None = "concat"
    if node.attributes.get("direction") == b"bidirectional" and not node.attributes.get("layout"):
        if sum(user.kind == "Gather" and user.attributes.get("axis") == DIRECTIONS_AXIS for user in users) == 2:
            merge_mode = None
        for user, (mode, kind) in itertools.product(users, MERGES.items()):
            axes = user.attributes.get("axes", graph.integers(user.input(1))) if user.kind == kind else None
            if axes in ([DIRECTIONS_AXIS], [1 if sequences else 0]):
                merge_mode = mode
    return {"return_sequences": sequences, "merge_mode": merge_mode}


def _transposes(node: Node, perm: list[int]) -> bool:
    return node.kind == "Transpose" and node.attributes.get("perm") == perm
