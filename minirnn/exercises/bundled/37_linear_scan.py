"""The backward of a linear scan

    h[:, t] = a[:, t] * h[:, t - 1] + b[:, t], starting from a state of 0

a, b and h are (B, T, H). Backward is given dy, the gradient of h as an output. Return da and db.

Backward needs no loop of its own: call `states` once more. x[:, ::-1] reverses time, and `delayed` moves
every entry one step later.
"""

import numpy as np

import minirnn as mr


def states(a, b):
    h = b.copy()
    for t in range(1, b.shape[1]):  # a parallel scan would give the same
        h[:, t] += a[:, t] * h[:, t - 1]
    return h


def delayed(x):
    return np.concatenate([np.zeros_like(x[:, :1]), x[:, :-1]], axis=1)


class LinearScan(mr.Op):
    def forward(self, a, b):
        self.a, self.h = a, states(a, b)
        return self.h

    def backward(self, dy):
        # begin solution
        a_next = delayed(self.a[:, ::-1])
        dh = states(a_next, dy[:, ::-1])[:, ::-1]
        return dh * delayed(self.h), dh
        # end solution


# begin checks

HINTS = [
    "First find the total gradient of each state: dh[t] = a[t + 1] * dh[t + 1] + dy[t].",
    "Once time is reversed, a[t + 1] is the entry before a[t]. So reverse a, and then delay it.",
    "Turn dh the right way round again. In forward, what was a[t] multiplied by?",
]


def check(answer, test):
    B, T, H = test.sizes(3)
    a, b = test.normal(B, T, H), test.normal(B, T, H)
    a[0, 1] = 0
    test.op(answer.LinearScan, LinearScan, [a, b])
