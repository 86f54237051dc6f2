"""An Op: a leaky sigmoid RNN. Time first, buffers in place of lists, and the sums over time taken after the loop."""

import numpy as np

import minirnn as mr


class LeakySigmoidRNN(mr.Op):
    def forward(self, x, w, u, leak):
        T, B, _ = x.shape
        h = np.zeros((T + 1, B, len(u)), x.dtype)
        s = np.zeros((T, B, len(u)), x.dtype)
        for t in range(T):
            s[t] = 1 / (1 + np.exp(-(x[t] @ w + h[t] @ u)))
            h[t + 1] = leak * h[t] + s[t]
        self.saved = x, w, u, leak, h, s
        return h[1:]

    def backward(self, dy):
        x, w, u, leak, h, s = self.saved
        da, dleak = np.zeros_like(s), np.zeros_like(leak)
        dh = np.zeros_like(h[0])
        for t in reversed(range(len(x))):
            dh = dh + dy[t]
            dleak += (dh * h[t]).sum(axis=0)
            da[t] = dh * s[t] * (1 - s[t])
            dh = dh * leak + da[t] @ u.T
        dx = da @ w.T
        dw = np.einsum("tbi,tbh->ih", x, da)
        du = np.einsum("tbi,tbh->ih", h[:-1], da)
        return dx, dw, du, dleak


def case(T=4, H=3, dtype="float64", B=2, I=2):
    rng = np.random.default_rng(6)
    x, w, u = rng.normal(size=(T, B, I)), rng.normal(0, 0.7, (I, H)), rng.normal(0, H**-0.5, (H, H))
    return LeakySigmoidRNN(), tuple(array.astype(dtype) for array in (x, w, u, rng.uniform(0.2, 0.8, H)))
