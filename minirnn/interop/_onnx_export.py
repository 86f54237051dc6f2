"""Writing a layer as an ONNX graph: one LSTM, GRU or RNN node for each of its layers, and the reshaping around them."""

from typing import Any

import numpy as np

from minirnn.extras import require
from minirnn.files import PathLike, write_atomically
from minirnn.interop._exchange import exported_weights, refuse
from minirnn.interop._layouts import ONNX_ORDER, Weights, to_rows
from minirnn.layers import Recurrent
from minirnn.ops import cells

OPSET, IR_VERSION = 18, 8
MERGES = {"sum": "ReduceSum", "mul": "ReduceProd", "ave": "ReduceMean"}
DIRECTIONS_AXIS = -3  # of both Y, (T, D, B, H), and Y_h, (D, B, H)
BEFORE_THE_START = np.iinfo(np.int64).min


def to_onnx(layer: Recurrent, path: PathLike, *, lengths: bool = False, initial_state: bool = False) -> None:
    """Write the layer as it computes in `eval()`, for any batch size and any number of steps.

    The input is "x" and the first output is "y", both in the layer's axis order. `merge_mode=None` adds
    the output "y_backward", and `return_state` adds "state_0", "state_1" and so on. `lengths` adds an
    int32 input of that name, and `initial_state` adds "initial_state_0", "initial_state_1" and so on.
    """
    weights = exported_weights("to_onnx", layer)
    # At padding, ONNX's Y is zero, and its Y_h is the last valid output.
    other_padding = not layer.bidirectional and layer.zero_output_for_mask != layer.return_sequences
    refuse(
        "to_onnx",
        {
            "stateful (use return_state and initial_state=True)": layer.stateful,
            "go_backwards with lengths": lengths and layer.go_backwards,
            f"zero_output_for_mask={layer.zero_output_for_mask} with lengths": lengths and other_padding,
        },
    )
    graph = Graph(require("onnx", "interop", "to_onnx"), weights[0].w.dtype)
    D, H, n = 2 if layer.bidirectional else 1, layer.hidden_size, len(layer.equations.states)
    axes = ["time", "batch"] if layer.time_major else ["batch", "time"]

    x = graph.input("x", [*axes, layer.input_size])
    sequence_lens = graph.input("lengths", ["batch"], np.int32) if lengths else ""
    if not layer.time_major:  # ONNX has layout=1 for this, but ONNX Runtime doesn't run it
        x = graph.add("Transpose", x, perm=[1, 0, 2])
    if layer.go_backwards:
        x = graph.add("Slice", x, [-1], [BEFORE_THE_START], [0], [-1])

    final = []
    for level in range(layer.num_layers):
        top = level == layer.num_layers - 1
        initial = ["" for _ in range(n)]
        if initial_state:
            for s in range(n):
                given = [graph.input(f"initial_state_{(level * D + d) * n + s}", ["batch", H]) for d in range(D)]
                initial[s] = graph.add("Concat", *[graph.add("Unsqueeze", one, [0]) for one in given], axis=0)
        y, *state = [f"{name}{level}" for name in ("Y", "Y_h", "Y_c")[: n + 1]]
        _add_layer(graph, layer, weights[level * D : (level + 1) * D], [x, sequence_lens, *initial], [y, *state])
        final += [(one, d) for d in range(D) for one in state]
        if not top:
            x = _side_by_side(graph, y, sequences=True)

    merge_mode = layer.merge_mode if layer.bidirectional else "concat"
    results = _merge(graph, y if layer.return_sequences else state[0], merge_mode, layer.return_sequences)
    for name, y in zip(("y", "y_backward"), results, strict=False):
        if layer.return_sequences and not layer.time_major:
            y = graph.add("Transpose", y, perm=[1, 0, 2])
        leading_axes = axes if layer.return_sequences else ["batch"]
        graph.output(name, y, [*leading_axes, D * H if merge_mode == "concat" else H])
    if layer.return_state:
        for k, (one, d) in enumerate(final):
            graph.output(f"state_{k}", graph.add("Gather", one, d, axis=0), ["batch", H])
    write_atomically(path, graph.serialise())


def _add_layer(graph: "Graph", layer: Recurrent, weights: list[Weights], inputs: list[str], outputs: list[str]) -> None:
    cell, (x, *optional) = layer.equations, inputs
    w, u, *biases = map(np.stack, zip(*[to_rows(cell, ONNX_ORDER, one) for one in weights], strict=True))
    arguments: list[Any] = [x, w, u, np.concatenate(biases, axis=1) if biases else "", *optional]
    if cell.vectors:
        arguments.append(np.stack([one.vectors[[0, 2, 1]].ravel() for one in weights]))  # i, o, f
    kind = {4: "LSTM", 3: "GRU", 1: "RNN"}[len(cell.gates)]
    attributes: dict[str, Any] = {"direction": "bidirectional" if layer.bidirectional else "forward"}
    if kind == "GRU":
        attributes["linear_before_reset"] = int(isinstance(cell, cells.GRU))  # ONNX's name for reset_after
    if isinstance(cell, cells.RNN):
        attributes["activations"] = [cell.activation.capitalize()] * len(weights)
    graph.add(kind, *arguments, outputs=outputs, hidden_size=layer.hidden_size, **attributes)


def _merge(graph: "Graph", y: str, merge_mode: str | None, sequences: bool) -> list[str]:
    """Get rid of the directions' axis."""
    if merge_mode == "concat":
        return [_side_by_side(graph, y, sequences)]
    if merge_mode is None:
        return [graph.add("Gather", y, d, axis=DIRECTIONS_AXIS) for d in range(2)]
    return [graph.add(MERGES[merge_mode], y, [DIRECTIONS_AXIS], keepdims=0)]


def _side_by_side(graph: "Graph", y: str, sequences: bool) -> str:
    """(T, D, B, H) becomes (T, B, DH), or (D, B, H) becomes (B, DH). In a Reshape, 0 keeps a size as it is."""
    perm, shape = ([0, 2, 1, 3], [0, 0, -1]) if sequences else ([1, 0, 2], [0, -1])
    return graph.add("Reshape", graph.add("Transpose", y, perm=perm), shape)


class Graph:
    """An ONNX graph in the making. A value is known by its name."""

    def __init__(self, onnx: Any, dtype: Any) -> None:
        self.onnx, self.dtype = onnx, dtype
        self.proto = onnx.GraphProto(name="minirnn")

    def input(self, name: str, shape: list[Any], dtype: Any = None) -> str:
        self.proto.input.append(self._declare(name, shape, dtype or self.dtype))
        return name

    def output(self, name: str, value: str, shape: list[Any]) -> None:
        self.add("Identity", value, outputs=[name])
        self.proto.output.append(self._declare(name, shape, self.dtype))

    def add(self, kind: str, *inputs: Any, outputs: list[str] | None = None, **attributes: Any) -> str:
        """Add a node and return its first output. An input is a name, "" to leave it out, or a constant."""
        name = f"{kind}_{len(self.proto.node)}"
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.proto.node.append(self.onnx.helper.make_node(kind, names, outputs or [name], name, **attributes))
        return outputs[0] if outputs else name

    def serialise(self) -> bytes:
        helper = self.onnx.helper
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(self.proto, opset_imports=opsets, ir_version=IR_VERSION, producer_name="minirnn")
        return model.SerializeToString()

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.proto.initializer)}"
        array = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
        self.proto.initializer.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def _declare(self, name: str, shape: list[Any], dtype: Any) -> Any:
        helper, sizes = self.onnx.helper, [size if isinstance(size, str) else int(size) for size in shape]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), sizes)
