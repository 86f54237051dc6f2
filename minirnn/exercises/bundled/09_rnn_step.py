"""One step of a plain RNN

    a = x @ w + h_prev @ u + b        h = tanh(a)

x is (B, I), h_prev and h are (B, H), w is (I, H), u is (H, H) and b is (H,).
Given dh, return dx, dh_prev, dw, du and db.
"""

import numpy as np

import minirnn as mr


class RNNStep(mr.Op):
    def forward(self, x, h_prev, w, u, b):
        self.x, self.h_prev, self.w, self.u = x, h_prev, w, u
        self.h = np.tanh(x @ w + h_prev @ u + b)
        return self.h

    def backward(self, dh):
        # begin solution
        da = dh * (1 - self.h**2)
        return da @ self.w.T, da @ self.u.T, self.x.T @ da, self.h_prev.T @ da, da.sum(axis=0)
        # end solution


# begin checks

HINTS = [
    "Find da first. All five gradients follow from it.",
    "The slope of tanh can be written with its result alone.",
    "a is the sum of two matrix products and a broadcast. u is square, so its shape won't warn you of a slip.",
]


def check(answer, test):
    B, I, H = test.sizes(3)
    shapes = {"x": (B, I), "h_prev": (B, H), "w": (I, H), "u": (H, H), "b": (H,)}
    inputs = {name: test.normal(*shape) for name, shape in shapes.items()}
    test.op(answer.RNNStep, RNNStep, inputs, step_of=mr.ops.cells.RNN())
