"""A forward and backward pair, built from a pair for one step. Batch first, and one matrix for gates o, g, f, i."""

import numpy as np


def sigmoid(a):
    return 1 / (1 + np.exp(-a))


def step_forward(x, h_prev, c_prev, Wx, Wh, b):
    a = x.dot(Wx) + h_prev.dot(Wh) + b
    ao, ag, af, ai = np.split(a, 4, axis=1)
    o, g, f, i = sigmoid(ao), np.tanh(ag), sigmoid(af), sigmoid(ai)
    c = f * c_prev + i * g
    h = o * np.tanh(c)
    return h, c, (x, h_prev, c_prev, Wx, Wh, o, g, f, i, c)


def step_backward(dh, dc_next, cache):
    x, h_prev, c_prev, Wx, Wh, o, g, f, i, c = cache
    squashed = np.tanh(c)
    dc = dc_next + dh * o * (1 - squashed**2)
    dao = dh * squashed * o * (1 - o)
    dag = dc * i * (1 - g**2)
    daf = dc * c_prev * f * (1 - f)
    dai = dc * g * i * (1 - i)
    da = np.concatenate([dao, dag, daf, dai], axis=1)
    dx = da.dot(Wx.T)
    dh_prev = da.dot(Wh.T)
    dc_prev = dc * f
    return dx, dh_prev, dc_prev, x.T.dot(da), h_prev.T.dot(da), da.sum(axis=0)


def forward(x, h0, Wx, Wh, b):
    h, c = h0, np.zeros_like(h0)
    outputs, caches = [], []
    for t in range(x.shape[1]):
        h, c, cache = step_forward(x[:, t], h, c, Wx, Wh, b)
        outputs.append(h)
        caches.append(cache)
    return np.stack(outputs, axis=1), (caches, x, Wx, Wh, b)


def backward(dout, cache):
    caches, x, Wx, Wh, b = cache
    dx, dWx, dWh, db = np.zeros_like(x), np.zeros_like(Wx), np.zeros_like(Wh), np.zeros_like(b)
    dh, dc = np.zeros_like(dout[:, 0]), np.zeros_like(dout[:, 0])
    for t in reversed(range(len(caches))):
        dh_total = dout[:, t] + dh
        dx_t, dh, dc, dWx_t, dWh_t, db_t = step_backward(dh_total, dc, caches[t])
        dx[:, t] = dx_t
        dWx += dWx_t
        dWh += dWh_t
        db += db_t
    return dx, dh, dWx, dWh, db


def case(T=4, H=3, dtype="float64", B=2, I=2):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(B, T, I)).astype(dtype)
    rest = [rng.normal(0, H**-0.5, shape).astype(dtype) for shape in [(B, H), (I, 4 * H), (H, 4 * H), (4 * H,)]]
    return (forward, backward), (x, *rest)
