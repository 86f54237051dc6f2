"""Building an ONNX graph, node by node."""

from typing import Any

import numpy as np

OPSET, IR_VERSION = 18, 8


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

    def number(self, value: float) -> str:
        """A constant in the graph's own dtype."""
        return self._constant(np.array(value, self.dtype))

    def serialise(self, metadata: dict[str, str]) -> bytes:
        helper = self.onnx.helper
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(self.proto, opset_imports=opsets, ir_version=IR_VERSION, producer_name="minirnn")
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.proto.initializer)}"
        array = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
        self.proto.initializer.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def _declare(self, name: str, shape: list[Any], dtype: Any) -> Any:
        helper, sizes = self.onnx.helper, [size if isinstance(size, str) else int(size) for size in shape]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), sizes)
