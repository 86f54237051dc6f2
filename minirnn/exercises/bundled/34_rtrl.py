"""One step of real-time recurrent learning

    h = tanh(x @ w + h_prev @ u + b)

There is no batch: h_prev and h are (H,), and u is (H, H). The step has run, so you are given h.

The sensitivity S is (H, H, H): S[k, i, j] is the slope of h[k] in u[i, j], and S_prev is the same
for h_prev. dh, (H,), is the gradient of this step's loss with respect to h.

Return S, and du: the gradient of this step's loss with respect to u.
"""

import numpy as np


def rtrl_step(S_prev, h_prev, h, u, dh):
    # begin solution
    S_a = np.einsum("mk,mij->kij", u, S_prev)  # through the previous state
    for k in range(len(h)):
        S_a[k, :, k] += h_prev  # directly
    S = (1 - h**2)[:, None, None] * S_a
    du = np.einsum("k,kij->ij", dh, S)
    return S, du
    # end solution


# begin checks

HINTS = [
    "Write one entry out: a[k] is the sum over m of h_prev[m] * u[m, k], plus terms without u. Loops are fine.",
    "u[i, j] is in that sum only if j is k. But every h_prev[m] depends on u[i, j], by S_prev[m, i, j].",
    "Multiply all of S[k] by the slope of tanh at unit k. Then du is the sum over k of dh[k] * S[k].",
]


def check(answer, test):
    (H,) = test.sizes(1)
    h_prev, h, u, dh = np.tanh(test.normal(H)), np.tanh(test.normal(H)), test.normal(H, H), test.normal(H)
    later = test.normal(H, H, H)
    cases = {"the first step": (np.zeros((H, H, H)), u), "a later step": (later, u)}
    cases["a later step, if u is its own transpose"] = later, u + u.T
    for name, (S_prev, u) in cases.items():
        result = test.call(answer.rtrl_step, S_prev, h_prev, h, u, dh)
        S, du = result if isinstance(result, tuple | list) and len(result) == 2 else (result, None)
        right_S, right_du = rtrl_step(S_prev, h_prev, h, u, dh)
        test.equal(f"S at {name}", S, right_S)
        test.equal(f"du at {name}", du, right_du)
