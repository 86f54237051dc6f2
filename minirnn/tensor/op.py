"""An Op is one differentiable function. Calling it runs `forward` and adds a Node to the graph."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from minirnn.tensor.checks import input_arrays, output_tensor
from minirnn.tensor.checks import run as run
from minirnn.tensor.mode import mode
from minirnn.tensor.tensor import Tensor, TensorLike
from minirnn.tensor.writes import fingerprints


class Op:
    """Subclass this, and write `forward` and `backward` on plain arrays.

        class Cube(Op):
            def forward(self, x):
                self.x = x
                return x**3

            def backward(self, dy):
                return 3 * self.x**2 * dy

        y = Cube()(t)

    `forward` returns one array or a tuple of them. `backward` takes the loss's gradient with respect
    to each output, and returns its gradient with respect to each input: None for a mask, a number or
    None. Neither may change the arrays it is given, and `forward` must not draw random numbers.
    Each call runs on a copy of the op, so one instance can be applied many times.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    _needed: Sequence[bool] | None = None

    def needs_grad(self, index: int | None = None) -> bool:
        """Will anyone read the gradient of input `index`, or of any input? If not, the op may skip that work."""
        if self._needed is None:
            return True
        return any(self._needed) if index is None else self._needed[index]

    def __call__(self, *inputs: TensorLike) -> Any:
        recording, observers = mode.recording, mode.observers
        needed = [recording and isinstance(x, Tensor) and x.requires_grad for x in inputs]
        settings = {**vars(self), "_needed": needed}
        op = new_op(type(self), settings)  # a copy, so that what forward saves belongs to this call alone
        arrays = input_arrays(op, inputs)
        for observer in observers:
            observer.before_forward(op)

        result = run(op, "forward", arrays)
        several = isinstance(result, (tuple, list))
        outputs = [output_tensor(op, y) for y in result] if several else [output_tensor(op, result)]
        if True in needed:
            node = Node(op, settings, inputs, arrays, outputs)
            for y in outputs:
                if y.data.dtype.kind == "f":  # only floats have gradients
                    y.requires_grad, y.node = True, node

        for observer in observers:
            observer.after_forward(op, inputs, outputs)
        return tuple(outputs) if several else outputs[0]

    def backward_as_graph(self, inputs: Sequence[Any], doutputs: Sequence[Tensor]) -> tuple[Any, Any]:
        """Run both methods again on Tensors, so that the gradients get a graph too. See rerun.py."""
        outputs = self.forward(*inputs)
        return outputs, self.backward(*doutputs)


class Node:
    """One call of an op: what the backward pass needs in order to go back through it."""

    _clock = itertools.count()

    def __init__(
        self, op: Op, settings: dict[str, Any], inputs: Sequence[Any], arrays: list[Any], outputs: list[Tensor]
    ) -> None:
        self.name = type(op).__name__
        self.time = next(Node._clock)
        self.op = op  # with whatever its forward saved
        self.settings = settings  # its attributes from before forward ran
        self.inputs = inputs
        self.input_arrays = arrays  # an optimiser may give a Tensor new data; these are what forward saw
        self.sources = list(itertools.compress(enumerate(inputs), settings["_needed"]))  # those that need a gradient
        self.outputs, self.output_arrays, self.freed = [], [], False
        for y in outputs:
            self.outputs.append(weakref.ref(y))  # weak, because each output points back here
            self.output_arrays.append(y.data)
        self.fingerprints = fingerprints(arrays + self.output_arrays)  # to notice a write into them before backward

    def free(self) -> None:
        """Let go of every array, and of the graph behind this node."""
        self.freed = True
        del self.op, self.settings, self.inputs, self.input_arrays, self.output_arrays, self.sources, self.fingerprints


def new_op(kind: type[Op], settings: dict[str, Any]) -> Op:
    """Make an op with these attributes. It gets its own lists and dicts, since forward may fill them."""
    op = kind.__new__(kind)
    for name, value in settings.items():
        setattr(op, name, value.copy() if isinstance(value, (list, dict)) else value)
    return op


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)
