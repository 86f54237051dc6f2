"""Find the bug: go_backwards

This RNN reads x from its last step to its first. y stays in the order in which it was computed.

x is (B, T, I), y is (B, T, H), h0 and the final state h are (B, H), w is (I, H), u is (H, H), b is (H,).

On its own it trains well. Above an embedding, the embedding learns nonsense. Backward has one
mistake. mr.diagnose(BackwardsRNN, like="rnn", go_backwards=True) can help.
"""

import numpy as np

import minirnn as mr


class BackwardsRNN(mr.Op):
    def forward(self, x, h0, w, u, b):
        self.x, self.w, self.u, hs = x[:, ::-1], w, u, [h0]
        for t in range(x.shape[1]):
            hs.append(np.tanh(self.x[:, t] @ w + hs[-1] @ u + b))
        self.hs = np.stack(hs, axis=1)
        return self.hs[:, 1:], hs[-1]

    def backward(self, dy, dh):
        da = np.zeros(dy.shape)
        for t in reversed(range(dy.shape[1])):
            da[:, t] = (dy[:, t] + dh) * (1 - self.hs[:, t + 1] ** 2)
            dh = da[:, t] @ self.u.T
        # begin solution
        # starter: dx = da @ self.w.T
        dx = (da @ self.w.T)[:, ::-1]
        # end solution
        dw = np.einsum("bti,bth->ih", self.x, da)
        du = np.einsum("btk,bth->kh", self.hs[:, :-1], da)
        return dx, dh, dw, du, da.sum(axis=(0, 1))


# begin checks

HINTS = [
    "Which gradient does a layer below need, that this layer's own weights don't?",
    "Every line of forward has a counterpart in backward. Which one is missing?",
]


def check(answer, test):
    test.op(answer.BackwardsRNN, BackwardsRNN, test.sequence(mr.ops.cells.RNN()), like="rnn", go_backwards=True)
