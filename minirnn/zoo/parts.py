"""Small functions that several cells use. The vectors and matrices are the last axes: each row has its own."""

import numpy as np

from minirnn.tensor import Array


def softplus(a: Array) -> Array:
    """log(1 + exp a), whose slope is σ(a). Above 0 it is found as a + log(1 + exp(-a)), so exp can't overflow."""
    positive = a > 0
    return np.where(positive, a, 0) + np.log1p(np.exp(np.where(positive, -a, a)))


def outer(k: Array, v: Array) -> Array:
    """m = kᵀ v, so that m[n, j] = k[n] v[j]. Going back, dk = read_transposed(v, dm) and dv = read(k, dm)."""
    return k[..., :, None] * v[..., None, :]


def read(q: Array, m: Array) -> Array:
    """y = q m, a mixture of the rows of m. Going back, dq = read_transposed(dy, m) and dm = outer(q, dy)."""
    return (q[..., None, :] @ m)[..., 0, :]


def read_transposed(v: Array, m: Array) -> Array:
    """v mᵀ, the dot product of v with each row of m."""
    return (m @ v[..., :, None])[..., 0]
