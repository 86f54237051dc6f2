"""An object that leaves its gradients in attributes. A matrix for each gate, no batch axis, no bias and no dx."""

import numpy as np


def logistic(a):
    return 0.5 + 0.5 * np.tanh(a / 2)


class GRU:
    def __init__(self, inputs, hidden, rng, dtype):
        self.Uz, self.Ur, self.Un = (rng.normal(0, 0.7, (hidden, inputs)).astype(dtype) for _ in range(3))
        self.Wz, self.Wr, self.Wn = (rng.normal(0, hidden**-0.5, (hidden, hidden)).astype(dtype) for _ in range(3))

    def forward(self, xs):
        self.xs = xs
        self.h = [np.zeros_like(self.Wz[0])]  # so h[t] is the state before step t
        self.z, self.r, self.n = [], [], []
        for x in xs:
            z = logistic(self.Uz @ x + self.Wz @ self.h[-1])
            r = logistic(self.Ur @ x + self.Wr @ self.h[-1])
            n = np.tanh(self.Un @ x + self.Wn @ (r * self.h[-1]))
            self.h.append(z * self.h[-1] + (1 - z) * n)
            self.z.append(z)
            self.r.append(r)
            self.n.append(n)
        return np.array(self.h[1:])

    def backward(self, errors):
        self.dUz, self.dUr, self.dUn = (np.zeros_like(self.Uz) for _ in range(3))
        self.dWz, self.dWr, self.dWn = (np.zeros_like(self.Wz) for _ in range(3))
        carry = np.zeros_like(self.h[0])
        for t in range(len(errors) - 1, -1, -1):
            z, r, n = self.z[t], self.r[t], self.n[t]
            total = errors[t] + carry
            delta_n = total * (1 - z) * (1 - n**2)
            delta_z = total * (self.h[t] - n) * z * (1 - z)
            gated = self.Wn.T @ delta_n
            delta_r = gated * self.h[t] * r * (1 - r)
            self.dUz += np.outer(delta_z, self.xs[t])
            self.dUr += np.outer(delta_r, self.xs[t])
            self.dUn += np.outer(delta_n, self.xs[t])
            self.dWz += np.outer(delta_z, self.h[t])
            self.dWr += np.outer(delta_r, self.h[t])
            self.dWn += np.outer(delta_n, r * self.h[t])
            carry = total * z + gated * r + self.Wz.T @ delta_z + self.Wr.T @ delta_r


def case(T=4, H=3, dtype="float64", I=2):
    rng = np.random.default_rng(3)
    return GRU(I, H, rng, dtype), (rng.normal(size=(T, I)).astype(dtype),)
