"""What the engine checks and converts around an op's own code. Skip this file on a first reading."""

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray  # looking up np.ndarray is slow enough to show in a small op

from minirnn.tensor import writes
from minirnn.tensor.devices import array_module, device_of, is_array, to_device
from minirnn.tensor.mode import mode
from minirnn.tensor.tensor import Tensor, TensorLike, as_array, as_tensor
from minirnn.tensor.warnings import GraphCutWarning, warn

if TYPE_CHECKING:
    from minirnn.tensor.op import Node, Op

_storing = threading.RLock()


def input_arrays(op: "Op", inputs: Sequence[TensorLike]) -> list[Any]:
    """Return what forward works on: arrays on one device, Python numbers and None."""
    arrays: list[Any] = []
    for x in inputs:
        if isinstance(x, Tensor) and type(x.data) is ndarray:
            arrays.append(x.data)
        elif x is None or type(x) in (float, int):
            arrays.append(x)
    if len(arrays) == len(inputs):  # the usual case
        return arrays
    name, arrays = type(op).__name__, [x.data if isinstance(x, Tensor) else x for x in inputs]
    devices = set(map(device_of, filter(is_array, arrays)))
    if len(devices) > 1:
        raise ValueError(f"{name}: some inputs are on cpu and some on cuda. Move them to one device with .to(...).")
    for k, x in enumerate(inputs):
        if isinstance(x, np.generic):
            arrays[k] = x.item()  # as a Python number, it can't turn float32 into float64
        elif x is not None and not isinstance(x, (Tensor, int, float)):  # copied, because its owner may write into it
            arrays[k] = to_device(as_array(x, name, f"input {k}"), min(devices, default="cpu")).copy()
    return arrays


def all_or_nothing(store: Callable[..., None], gradients: dict[Tensor, Any], last: "Node | None") -> None:
    """Store the gradients, one thread at a time, and mark the node `last` as used up.

    If Ctrl-C comes meanwhile, take it all back, so that backward can run again.
    """
    before = []
    try:
        _storing.acquire()
        before = _present_grads(gradients)
        store(gradients)
        if last:
            last.freed = True
        _storing.release()
    except BaseException:
        for x, grad in before:
            x.grad = grad
        if last:
            last.freed = False
        with contextlib.suppress(RuntimeError):  # the lock may not have been taken yet
            _storing.release()
        raise


def _present_grads(gradients: dict[Tensor, Any]) -> list[tuple[Tensor, Tensor | None]]:
    """A function of its own, since in Python 3.12 a debugger's exception at a loop's end skips the `try` around it."""
    return [(x, x.grad) for x in gradients]


def output_tensor(op: "Op", y: Any) -> Tensor:
    if type(y) is ndarray or is_array(y):
        tensor = object.__new__(Tensor)  # Tensor.wrap(y), without the cost of a call in every op
        tensor.data = y
        return tensor
    if isinstance(y, Tensor) and y.requires_grad and mode.recording:
        warn(
            f"{type(op).__name__}.forward used a Tensor that isn't one of its inputs, so that Tensor gets no gradient "
            "from it. Pass the Tensor as an input, and return its gradient from backward.",
            GraphCutWarning,
        )
    if isinstance(y, Tensor | np.generic | int | float):
        return Tensor.wrap(y.data if isinstance(y, Tensor) else np.asarray(y))
    raise TypeError(f"{type(op).__name__}.forward must return an array or a tuple of arrays, got {type(y).__name__}.")


def run(op: "Op", method: str, arguments: Sequence[Any]) -> Any:
    """Call `op.forward` or `op.backward`, making sure that an error says which op it came from."""
    try:
        if method == "backward" or _is_built_in(type(op)):  # type: ignore[arg-type]
            return getattr(op, method)(*arguments)
        return writes.watched_forward(op, arguments)
    except Exception as error:
        shapes = ", ".join(str(getattr(x, "shape", x)) for x in arguments)
        place = f"{type(op).__name__}.{method}, given {shapes}"
        if type(error) is ValueError or isinstance(error, np.exceptions.AxisError):
            message = f"{place}: {str(error).strip()}"
            if "read-only" in str(error):
                message += ". Don't change an argument in place: write `a = a + b`, not `a += b`."
            raise ValueError(message) from error
        error.add_note(f"This happened in {place}.")
        raise


@functools.lru_cache(maxsize=256)
def _is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("minirnn.")


def first_gradient(where: str, y: Tensor, dy: TensorLike) -> Tensor:
    """Return the gradient that the pass starts from. The loss's gradient with respect to itself is 1."""
    if dy is None:
        if y.size != 1:
            raise ValueError(
                f"{where}: the output has shape {y.shape}, not one number. Reduce it to a loss, with .sum() for "
                "example, or pass the loss's gradient with respect to it."
            )
        return Tensor.wrap(array_module(y.data).ones(y.shape, y.dtype))
    if not isinstance(dy, Tensor):
        dy = Tensor.wrap(to_device(as_array(dy, where, "the gradient"), y.device))
    if (dy.shape, dy.device) != (y.shape, y.device):
        found, expected = f"{dy.shape} on {dy.device}", f"{y.shape} on {y.device}"
        raise ValueError(f"{where}: the gradient has shape {found}, but its output has {expected}.")
    return dy if dy.dtype == y.dtype else dy.astype(y.dtype)


def explain_zeros(k: int, x: Tensor, outputs: Sequence[Tensor]) -> None:
    """Say why `mr.grad` found no route from its outputs back to its input k."""
    if not any(y.requires_grad for y in outputs):
        cause = (
            "The outputs have no graph: they are constant, or come from no_grad(), detach() or an mr.grad without "
            "create_graph=True."
        )
    elif x.node is not None:
        cause = (
            f"It was made by {x.node.name}, and the outputs weren't computed from that result. Each y[:, t], y.T or "
            "y.reshape(...) is a new Tensor: ask for the gradient of y itself, and index that."
        )
    else:
        cause = "The outputs weren't computed from it, or only through detach(), .data or .numpy()."
    warn(f"grad: the gradient of input {k} is all zeros. {cause} If you expect that, pass allow_unused=True.")


def input_gradients(node: "Node", returned: tuple[Any, ...], as_tensors: bool = False) -> list[Any]:
    """Return what backward returned, with each needed gradient in its input's shape, dtype and device."""
    where, dinputs = f"{node.name}.backward", list(returned)
    if len(dinputs) != len(node.inputs):
        raise ValueError(
            f"{where} returned {len(dinputs)} gradient(s), but forward took {len(node.inputs)} "
            "input(s). Return one per input, in order, with None for a mask or a number."
        )
    for k, _ in node.sources:
        x, dx = node.input_arrays[k], dinputs[k]
        if type(dx) is type(x) and dx.shape == x.shape and dx.dtype == x.dtype and not as_tensors:  # the usual case
            continue
        if dx is None:
            advice = "If it is zero, return zeros."
            raise ValueError(f"{where} returned None for input {k}, which needs a gradient. {advice}")
        array = as_array(dx, where, f"the gradient of input {k}")
        if array.shape != x.shape:
            raise ValueError(
                f"{where} returned shape {array.shape} for input {k}, which has shape {x.shape}. A gradient has the "
                "shape of its input: sum over the axes that forward broadcast, and check for a missing transpose."
            )
        found, expected = device_of(array), device_of(x)
        if found != expected:
            raise ValueError(f"{where} returned a gradient on {found} for input {k}, which is on {expected}.")
        dx = as_tensor(dx, where, "the gradient") if as_tensors else array
        dinputs[k] = dx if array.dtype == x.dtype else dx.astype(x.dtype)
    return dinputs
