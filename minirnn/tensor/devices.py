"""Where an array lives: in NumPy ("cpu") or in CuPy ("cuda").

There is no global switch. NumPy hands a call such as `np.tanh(x)` to CuPy when `x` is a CuPy array,
so the maths is written once, with `np`. Only code that makes an array from nothing has to ask which
module to use, and it asks the data: `array_module(x).zeros(...)`.
"""

import sys
from typing import Any, TypeAlias

import numpy as np

from minirnn.extras import require

Array: TypeAlias = Any
"""A NumPy or CuPy array, or anything else that speaks NumPy's vocabulary, such as a Tensor."""


def array_module(x: Array) -> Any:
    """Return `cupy` for a CuPy array, and `numpy` for anything else."""
    if type(x) is np.ndarray:  # the usual case
        return np
    cupy = sys.modules.get("cupy")  # nobody can hold a CuPy array before CuPy is imported
    return cupy if cupy is not None and isinstance(x, cupy.ndarray) else np


def is_array(x: object) -> bool:
    return type(x) is np.ndarray or isinstance(x, array_module(x).ndarray)


def device_of(x: Array) -> str:
    return "cpu" if array_module(x) is np else "cuda"


def to_device(x: Array, device: str) -> Array:
    """Return `x` as an array on `device`, without a copy if it is there already."""
    if device == "cpu":
        return np.asarray(x) if device_of(x) == "cpu" else array_module(x).asnumpy(x)
    if device == "cuda":
        return x if device_of(x) == "cuda" else _cupy().asarray(x)
    raise ValueError(f"device must be 'cpu' or 'cuda', got {device!r}.")


def read_only(x: Array) -> Array:
    """Return a view of `x` that can't be written into. CuPy has no such flag, so its arrays come back as they are."""
    if type(x) is np.ndarray or array_module(x) is np:
        x = np.asarray(x).view()
        x.setflags(False)  # write=False; the keyword is slow to parse
    return x


def zero_rows(x: Array, rows: Array) -> None:
    """x[rows] = 0, for a boolean `rows`. Written that way, a GPU would have to stop and count them."""
    if array_module(x) is np:
        x[rows] = 0
    else:
        np.copyto(x, 0, where=rows[:, None])


def _cupy() -> Any:
    cupy = require("cupy", "cuda13", "device='cuda'", "With a CUDA 12 driver, use the extra cuda12 instead.")
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"device='cuda': CuPy is installed but found no usable GPU ({error}). Check that `nvidia-smi` lists "
            "one, and that the driver's CUDA version matches the CuPy package. Or use device='cpu'."
        ) from None
    return cupy
