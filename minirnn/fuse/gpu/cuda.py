"""Compiling a kernel with CuPy."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from minirnn.fuse.generate import CUDA_FUNCTIONS

THREADS = 256


def compile_kernel(source: str, name: str, dtype: str, cupy: Any) -> Callable[..., Any]:
    """Return a function from the C-contiguous buffers, B and H to the kernel as a function of t.

    One thread computes one unit of one row.
    """
    kernel = raw_kernel(source, name, dtype, cupy)

    def launch(arrays: list[Any], B: int, H: int, t: int) -> None:
        if B:
            kernel((-(-B * H // THREADS),), (THREADS,), (*arrays, np.int64(B), np.int64(H), np.int64(t)))

    return lambda arrays, B, H: functools.partial(launch, arrays, B, H)


def whole_source(source: str, dtype: str) -> str:
    return CUDA_FUNCTIONS.format(real={"float32": "float", "float64": "double"}[dtype]) + source


@functools.lru_cache(maxsize=256)
def raw_kernel(source: str, name: str, dtype: str, cupy: Any) -> Any:
    return cupy.RawKernel(whole_source(source, dtype), name)
