"""A Tensor is an array that remembers which op made it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from minirnn.tensor.devices import Array, device_of, is_array, to_device
from minirnn.tensor.mode import mode
from minirnn.tensor.operators import Operators
from minirnn.tensor.warnings import taken_by_numpy

if TYPE_CHECKING:
    from minirnn.tensor.op import Node

TensorLike: TypeAlias = Any
"""A Tensor, an array, a number, or nested lists of numbers."""


class Tensor(Operators):
    """An array with a place in the graph.

    `data` is a copy of what you pass in, as a NumPy or CuPy array. With `requires_grad=True`, every
    op applied to the Tensor is recorded, and `backward` adds the loss's gradient to its `grad`.
    """

    data: Array
    requires_grad: bool = False
    grad: Tensor | None = None
    name: str | None = None
    node: Node | None = None  # the op call that made this Tensor; None for a leaf
    retains_grad: bool = False

    def __init__(
        self,
        data: TensorLike,
        requires_grad: bool = False,
        *,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        name: str | None = None,
    ) -> None:
        array = as_array(data, "Tensor", "data")
        if dtype is None:
            typed = isinstance(data, Tensor) or is_array(data)
            dtype = np.float64 if requires_grad and not typed else array.dtype  # Tensor(2, True) means 2.0
        if np.dtype(dtype).kind not in ("f" if requires_grad else "biuf"):
            raise TypeError(
                f"Tensor: dtype {np.dtype(dtype)} won't do. A Tensor holds floats, integers or booleans, and only "
                "floats can have a gradient. Pass dtype='float32' or dtype='float64'."
            )
        self.data = to_device(array, device or device_of(array)).astype(dtype)
        self.requires_grad = bool(requires_grad)
        self.name = name

    @staticmethod
    def wrap(array: Array) -> Tensor:
        """Make a Tensor around `array` without copying it. Nothing may write into `array` afterwards."""
        tensor = Tensor.__new__(Tensor)
        tensor.data = array
        return tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def size(self) -> int:
        return int(self.data.size)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def device(self) -> str:
        return device_of(self.data)

    def backward(self, grad: TensorLike = None, retain_graph: bool = False) -> None:
        """Add the gradient to `.grad` of every leaf that this Tensor was computed from.

        `grad` is the loss's gradient with respect to this Tensor. Leave it out when this Tensor is
        the loss. What the ops saved is freed afterwards, unless `retain_graph` is true.
        """
        from minirnn.tensor.backward import backward  # that module makes Tensors, so it imports this one

        backward(self, grad, retain_graph)

    def retain_grad(self) -> None:
        """Have `backward` fill in `.grad` here too, although this Tensor is not a leaf."""
        if not self.requires_grad:
            raise ValueError("retain_grad: this Tensor has no gradient. Give one of its sources requires_grad=True.")
        self.retains_grad = True

    def detach(self) -> Tensor:
        """Return the same values with no history, so that gradients stop here."""
        return Tensor.wrap(self.data)

    def numpy(self) -> NDArray[Any]:
        """Return a copy of the values as a NumPy array."""
        if mode.rerunning and self.requires_grad:
            raise TypeError("a Tensor was turned into a plain array or number, which loses its history")
        return np.array(to_device(self.data, "cpu"))

    def item(self) -> Any:
        """Return the only value as a Python number."""
        if self.size != 1:
            raise ValueError(f"A Tensor of shape {self.shape} is not one number. Reduce or index it, or use .numpy().")
        return self.numpy().item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = np.asarray(self.numpy(), dtype)
        if _holds_history(self) and array.dtype.kind not in "biu" and not (self.node and self.node.freed):
            taken_by_numpy()  # warns that the gradient stops here
            for observer in mode.observers:
                observer.leaves_graph(self)
        return array

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a computed Tensor has no place in the graph, so it comes out detached."""
        return vars(self) if self.node is None else {"data": self.data, "name": self.name}

    def __repr__(self) -> str:
        parts = [np.array2string(to_device(self.data, "cpu"), separator=", ", prefix="Tensor("), f"dtype={self.dtype}"]
        if self.device != "cpu":
            parts.append(f"device={self.device!r}")
        if self.name is not None:
            parts.append(f"name={self.name!r}")
        if self.requires_grad:
            parts.append(f"op={self.node.name}" if self.node else "requires_grad=True")
        return f"Tensor({', '.join(parts)})"


def as_array(x: TensorLike, where: str, argument: str) -> Array:
    """Return the numbers in `x` as an array. `where` and `argument` name `x` if it holds anything else."""
    if isinstance(x, Tensor):
        return x.data
    if isinstance(x, list | tuple) and _holds_history(x):
        raise TypeError(f"{where}: {argument} is a list of Tensors, and would lose its gradients. Use mr.ops.stack.")
    try:
        array = x if is_array(x) else np.asarray(x)
    except ValueError:
        raise ValueError(f"{where}: the rows of {argument} differ in length. Pad them, with mr.train.pad.") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{where}: {argument} must hold real numbers, got {type(x).__name__} (dtype {array.dtype}).")
    return array


def as_tensor(x: TensorLike, where: str, argument: str) -> Tensor:
    """Return `x` itself if it is a Tensor, and otherwise a constant Tensor with a copy of its numbers."""
    return x if isinstance(x, Tensor) else Tensor(as_array(x, where, argument))


def _holds_history(x: object) -> bool:
    if isinstance(x, list | tuple):
        return any(_holds_history(item) for item in x)
    return isinstance(x, Tensor) and x.requires_grad and mode.recording
