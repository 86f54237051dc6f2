"""Right passes in less usual styles. A line that ends in `# slip: a -> b` is wrong once a is replaced by b."""

from dataclasses import dataclass

import numpy as np

import minirnn as mr

rng = np.random.default_rng(0)


def scalars(xs, target, wx, wrec):
    s = [0.0]
    for x in xs:
        s.append(x * wx + s[-1] * wrec)
    loss = (s[-1] - target) ** 2
    ds, dwx, dwrec = 2 * (s[-1] - target), 0.0, 0.0
    for k in range(len(xs), 0, -1):
        dwx += ds * xs[k - 1]
        dwrec += ds * s[k - 1]  # slip: k - 1 -> k
        ds = ds * wrec
    return loss, dwx, dwrec


def embedding(table, ids, v):
    rows = table[ids]
    h = np.tanh(rows)
    loss = np.einsum("bth,h->", h, v) ** 2
    dscore = 2 * np.einsum("bth,h->", h, v)
    drows = dscore * v * (1 - h**2)  # slip: h**2 -> rows**2
    dtable = np.zeros_like(table)
    np.add.at(dtable, ids, drows)
    return loss, dtable


def dropout(W, x):
    keep = np.random.binomial(1, 0.7, (4, 5)) / 0.7  # noqa: NPY002
    h = np.tanh(x @ W)
    y = h * keep
    loss = np.sum(y**2)
    dh = 2 * y * keep  # slip: y * keep -> y * keep * keep
    dW = x.T @ (dh * (1 - h**2))
    return loss, dW


def batch_norm(x, gamma, r):
    centred = x - x.mean(axis=0)
    spread = np.sqrt(np.var(x, axis=0) + 1e-5)
    n = centred / spread
    loss = np.sum(r * gamma * n)
    dgamma = np.sum(r * n, axis=0)
    dn = r * gamma
    dx = (dn - dn.mean(axis=0) - n * (dn * n).mean(axis=0)) / spread  # slip: ) / spread -> ) * spread
    return loss, dx, dgamma


def masked_while(U, xs, mask):
    hs, t = [np.zeros((2, 3))], 0
    while t < len(xs):
        new = np.tanh(xs[t] + hs[-1] @ U)
        hs.append(np.where(mask[t], new, hs[-1]))
        t += 1
    loss = np.sum(hs[-1] ** 2)
    dh, dU = 2 * hs[-1], np.zeros_like(U)
    while t > 0:
        t -= 1
        da = np.where(mask[t], dh * (1 - hs[t + 1] ** 2), 0)
        dU += hs[t].T @ da
        dh = da @ U.T + np.where(mask[t], 0, dh)  # slip: U.T -> U
    return loss, dU


def guarded_log(W, x, y):
    e = np.exp(x @ W)
    p = e / e.sum(axis=1, keepdims=True)
    loss = -np.log(p[np.arange(len(y)), y] + 1e-5).mean()
    dz = p.copy()
    dz[np.arange(len(y)), y] -= 1
    dz /= len(y)
    dW = x.T @ dz  # slip: @ dz -> @ dz * 2
    return loss, dW


def recursive(U, xs, h):
    def go(t, h):
        if t == len(xs):
            return np.sum(h**2), 2 * h, np.zeros_like(U)
        new = np.tanh(U @ h + xs[t])
        loss, dnew, dU = go(t + 1, new)
        da = dnew * (1 - new**2)
        return loss, U.T @ da, dU + np.outer(da, h)  # slip: outer(da, h) -> outer(da, new)

    loss, dh, dU = go(0, h)
    return loss, dh, dU


def another_loss(W, x, y):
    p = 1 / (1 + np.exp(-(x @ W)))
    dz = 2 * (p - y) * p * (1 - p)  # slip: 2 * (p - y) * p * (1 - p) -> p - y
    dW = x.T @ dz
    return np.sum((p - y) ** 2), dW


@dataclass(frozen=True)
class Weights:
    flat: np.ndarray


def one_flat_vector(weights, x):
    A, B = weights.flat[:6].reshape(2, 3), weights.flat[6:].reshape(3, 2)
    h = np.tanh(x @ A)
    y = h @ B
    dh = 2 * y @ B.T
    dA = x.T @ (dh * (1 - h**2))  # slip: (1 - h**2) -> (1 - h)
    dB = h.T @ (2 * y)
    return np.sum(y**2), np.concatenate([dA.ravel(), dB.ravel()])


class Adagrad:
    def __init__(self):
        self.W, self.memory = rng.normal(size=(3, 2)), np.full((3, 2), 0.1)

    def train(self, x):
        h = np.tanh(x @ self.W)
        step = x.T @ (2 * h * (1 - h**2))  # slip: (1 - h**2) -> (1 + h**2)
        self.memory += step * step
        self.W -= 0.1 * step / np.sqrt(self.memory + 1e-8)
        return np.sum(h**2)


class Squashed:
    def __init__(self, x, W):
        self.x, self.h = x, np.tanh(x @ W)


def work_in_a_constructor(W, x):
    layer = Squashed(x, W)
    loss = np.sum(layer.h**2)
    da = 2 * layer.h * (1 - layer.h**2)  # slip: (1 - -> (1 +
    return loss, layer.x.T @ da


class NoProduct(mr.Cell):
    gates, has_u = ("g",), False

    def forward(self, step, h_prev):
        g = np.tanh(step.input())
        step.save(g=g, h_prev=h_prev)
        return g * h_prev

    def backward(self, step, dh):
        g, h_prev = step.load("g", "h_prev")
        dg = dh * h_prev
        da = dg * (1 - g * g)  # slip: dg * (1 - g * g) -> dg
        step.input_backward(g=da)
        return dh * g


class TwoProducts(mr.Cell):
    gates = ("r", "n")

    def forward(self, step, h_prev):
        r = mr.sigmoid(step.affine(h_prev, "r"))
        n = np.tanh(step.affine(r * h_prev, "n"))
        step.save(r=r, n=n, h_prev=h_prev)
        return n

    def backward(self, step, dh):
        r, n, h_prev = step.load("r", "n", "h_prev")
        drh = step.affine_backward(n=dh * (1 - n * n))
        dr = drh * h_prev  # slip: h_prev -> n
        return drh * r + step.affine_backward(r=dr * r * (1 - r))


def normal(*shape):
    return rng.normal(0, 0.7, shape)


CALLS = {
    "scalars": (scalars, normal(4), 1.0, 0.7, 0.9),
    "embedding": (embedding, normal(4, 3), np.array([[0, 1, 0], [2, 2, 3]]), normal(3)),
    "dropout": (dropout, normal(3, 5), normal(4, 3)),
    "batch_norm": (batch_norm, normal(5, 3), normal(3), normal(5, 3)),
    "masked_while": (masked_while, normal(3, 3), normal(4, 2, 3), np.arange(4)[:, None, None] < np.array([[4], [2]])),
    "guarded_log": (guarded_log, normal(3, 4), normal(5, 3), np.array([0, 1, 3, 2, 1])),
    "recursive": (recursive, normal(3, 3), normal(4, 3), normal(3)),
    "another_loss": (another_loss, normal(3, 2), normal(4, 3), rng.random((4, 2))),
    "one_flat_vector": (one_flat_vector, Weights(normal(12)), normal(4, 2)),
    "Adagrad": (Adagrad().train, normal(4, 3)),
    "work_in_a_constructor": (work_in_a_constructor, normal(3, 2), normal(4, 3)),
    "NoProduct": (NoProduct,),
    "TwoProducts": (TwoProducts,),
}
