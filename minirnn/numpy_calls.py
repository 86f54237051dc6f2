"""What happens when a NumPy function is given a Tensor.

`np.tanh(t)` runs the Tanh op. That is what lets one piece of code, an op's or a cell's, work on
arrays and on Tensors alike. A function with no op behind it runs on the values, unless that would
lose a gradient.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from minirnn.ops import arithmetic, elementwise, reductions, shapes
from minirnn.tensor import Tensor
from minirnn.tensor.devices import is_array
from minirnn.tensor.mode import mode


def _reshaped(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """Adapt a function that only adds or drops axes: try it on an empty stand-in to find the new shape."""
    return lambda x, *args, **kwargs: x.reshape(function(np.broadcast_to(0, x.shape), *args, **kwargs).shape)


def _transposed(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """Adapt a function that only reorders axes: try it on a stand-in whose axis k has size k."""
    return lambda x, *args, **kwargs: x.transpose(function(np.empty(range(x.ndim)), *args, **kwargs).shape)


def _flip(x: Tensor, axis: Any = None) -> Tensor:
    axes = np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    return x[tuple(slice(None, None, -1 if k in axes else 1) for k in range(x.ndim))]


def _dot(a: Any, b: Any) -> Tensor:
    if np.ndim(b) > 2:
        raise TypeError("np.dot on Tensors takes a vector or a matrix on the right. Use a @ b.")
    return arithmetic.matmul(a, b) if np.ndim(a) and np.ndim(b) else arithmetic.multiply(a, b)


OPS: dict[Any, Callable[..., Any]] = {
    np.add: arithmetic.add,
    np.subtract: arithmetic.subtract,
    np.multiply: arithmetic.multiply,
    np.divide: arithmetic.divide,
    np.power: arithmetic.power,
    np.negative: arithmetic.negative,
    np.maximum: arithmetic.maximum,
    np.minimum: arithmetic.minimum,
    np.where: arithmetic.where,
    np.matmul: arithmetic.matmul,
    np.dot: _dot,
    np.outer: lambda a, b: np.reshape(a, (-1, 1)) * np.reshape(b, (1, -1)),
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.sqrt: elementwise.sqrt,
    np.tanh: elementwise.tanh,
    np.exp: elementwise.exp,
    np.log: elementwise.log,
    np.log1p: elementwise.Log1p(),
    np.sin: elementwise.Sin(),
    np.cos: elementwise.Cos(),
    np.abs: elementwise.abs,
    np.clip: lambda x, a_min=None, a_max=None: elementwise.clip(x, a_min, a_max),
    np.sum: lambda x, axis=None, *, keepdims=False: reductions.sum(x, axis, keepdims),
    np.mean: lambda x, axis=None, *, keepdims=False: reductions.mean(x, axis, keepdims),
    np.max: lambda x, axis=None, *, keepdims=False: reductions.max(x, axis, keepdims),
    np.min: lambda x, axis=None, *, keepdims=False: reductions.min(x, axis, keepdims),
    np.reshape: shapes.reshape,
    np.transpose: shapes.transpose,
    np.broadcast_to: shapes.broadcast_to,
    np.concatenate: shapes.concatenate,
    np.hstack: lambda xs: shapes.concatenate(xs, axis=0 if np.ndim(xs[0]) == 1 else 1),
    np.stack: shapes.stack,
    np.split: lambda x, sections, axis=0: list(shapes.split(x, sections, axis)),
    np.flip: _flip,
    np.copy: Tensor.copy,
    **{function: _reshaped(function) for function in (np.expand_dims, np.squeeze, np.ravel)},
    **{function: _transposed(function) for function in (np.swapaxes, np.moveaxis)},
}

# Their results don't change when their input changes a little, so they have no gradient to lose.
FLAT = {np.sign, np.floor, np.ceil, np.round, np.zeros_like, np.ones_like, np.full_like, np.empty_like}


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run the NumPy `function` on arguments that include a Tensor."""
    name = f"np.{function.__name__}"
    if kwargs.get("out") is not None or function.__name__ in ("at", "copyto", "put", "putmask", "place"):
        raise TypeError(f"{name} can't write in place when a Tensor is involved. Write `a = a + t`, not `a += t`.")
    if function in OPS and not (function is np.where and len(args) == 1):
        return OPS[function](*args, **kwargs)

    tensors: list[Tensor] = []
    result = function(*_as_arrays(args, tensors), **{key: _as_arrays(value, tensors) for key, value in kwargs.items()})
    has_slope = function not in FLAT or (function is np.full_like and len(tensors) > 1)
    if has_slope and _holds_floats(result) and mode.recording and any(t.requires_grad for t in tensors):
        raise TypeError(
            f"{name} has no backward in minirnn, so its result would lose the gradient. Build it from mr.ops, "
            "write an Op for it, or call it on t.detach() if you only want the value."
        )
    return Tensor.wrap(result) if is_array(result) and (isinstance(function, np.ufunc) or function in FLAT) else result


def constant(function: Any, *args: Any, **kwargs: Any) -> Tensor:
    """Run a function whose result has no gradient, such as a comparison, and return a Tensor."""
    result = call(function, args, kwargs)
    return result if isinstance(result, Tensor) else Tensor(result)


def _as_arrays(x: Any, tensors: list[Tensor]) -> Any:
    """Replace the Tensors in `x` by their arrays, noting each in `tensors`."""
    if isinstance(x, list | tuple):
        return type(x)(_as_arrays(item, tensors) for item in x)
    if isinstance(x, Tensor):
        tensors.append(x)
        return x.data
    return x


def _holds_floats(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(_holds_floats(item) for item in x)
    return isinstance(x, float) or ((is_array(x) or isinstance(x, np.generic)) and x.dtype.kind in "fc")
