"""Backward from checkpoints

    h[t] = tanh(x[t] @ w + h[t - 1] @ u + b)

x is (T, B, I), w is (I, H), u is (H, H) and b is (H,). dy is (T, B, H): the gradient of each step's output.

Forward has run, and kept only `checkpoints`, a list in which checkpoints[n] is the state before
step n * k. The last segment may have fewer than k steps. Return du and the initial state's gradient.
Run each segment again from its own checkpoint, so that you never hold more than k + 1 other states.
"""

import numpy as np


def backward_from_checkpoints(x, checkpoints, k, w, u, b, dy):
    du, dh = np.zeros_like(u), np.zeros_like(checkpoints[0])
    # begin solution
    for n in reversed(range(len(checkpoints))):
        steps = range(n * k, min(n * k + k, len(x)))
        hs = [checkpoints[n]]
        for t in steps:
            hs.append(np.tanh(x[t] @ w + hs[-1] @ u + b))
        for t in reversed(steps):
            h = hs.pop()
            da = (dy[t] + dh) * (1 - h**2)
            du += hs[-1].T @ da
            dh = da @ u.T
    return du, dh
    # end solution


# begin checks

HINTS = [
    "Take the segments from the last to the first. Each needs two loops: one forward, and one back.",
    "The forward loop makes a list of states that begins with the checkpoint. Step t is at t - n * k in it.",
    "Unlike in truncation, dh is never reset. What one segment ends with, the segment before it starts with.",
]


def check(answer, test):
    B, I, H = test.sizes(3)
    x, dy = test.normal(8, B, I), test.normal(8, B, H)
    w, u, b = test.normal(I, H), test.normal(H, H), test.normal(H)
    hs = [test.normal(B, H)]
    for x_t in x[:-1]:
        hs.append(np.tanh(x_t @ w + hs[-1] @ u + b))
    # An answer that runs the whole sequence from the first checkpoint is right for real ones, but not for these.
    unrelated = [test.normal(B, H) for _ in range(2)]
    cases = {"one segment": (hs[::8], 8), "two segments": (hs[::4], 4), "a short last segment": (hs[::3], 3)}
    cases["two segments, from made-up checkpoints"] = unrelated, 4
    for name, (checkpoints, k) in cases.items():
        result = test.call(answer.backward_from_checkpoints, x, checkpoints, k, w, u, b, dy)
        du, dh0 = result if isinstance(result, tuple | list) and len(result) == 2 else (result, None)
        right_du, right_dh0 = backward_from_checkpoints(x, checkpoints, k, w, u, b, dy)
        test.equal(f"du, {name}", du, right_du)
        test.equal(f"dh0, {name}", dh0, right_dh0)
