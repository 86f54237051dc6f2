"""One function gives the loss and the gradients. Global weights, column vectors, dicts by time, a softmax read-out."""

import numpy as np

Wxh = Whh = Why = bh = by = None


def loss_and_gradients(inputs, targets, h_start):
    xs, hs, ps = {}, {-1: h_start}, {}
    loss = 0.0
    for t in range(len(inputs)):
        xs[t] = np.zeros_like(by)
        xs[t][inputs[t]] = 1
        hs[t] = np.tanh(Wxh @ xs[t] + Whh @ hs[t - 1] + bh)
        scores = Why @ hs[t] + by
        ps[t] = np.exp(scores) / np.sum(np.exp(scores))
        loss -= np.log(ps[t][targets[t], 0])

    # backward
    dWxh, dWhh, dWhy = np.zeros_like(Wxh), np.zeros_like(Whh), np.zeros_like(Why)
    dbh, dby = np.zeros_like(bh), np.zeros_like(by)
    dh_later = np.zeros_like(h_start)
    for t in reversed(range(len(inputs))):
        dscores = ps[t].copy()
        dscores[targets[t]] -= 1
        dWhy += dscores @ hs[t].T
        dby += dscores
        dh = Why.T @ dscores + dh_later
        da = dh * (1 - hs[t] ** 2)
        dbh += da
        dWxh += da @ xs[t].T
        dWhh += da @ hs[t - 1].T
        dh_later = Whh.T @ da
    return loss, dWxh, dWhh, dWhy, dbh, dby, hs[len(inputs) - 1]


def case(T=4, H=3, dtype="float64", letters=5):
    global Wxh, Whh, Why, bh, by
    rng = np.random.default_rng(1)
    shapes = [(H, letters), (H, H), (letters, H), (H, 1), (letters, 1), (H, 1)]
    Wxh, Whh, Why, bh, by, h_start = (rng.normal(0, H**-0.5, shape).astype(dtype) for shape in shapes)
    text = rng.integers(letters, size=T + 1).tolist()
    return loss_and_gradients, (text[:-1], text[1:], h_start)
