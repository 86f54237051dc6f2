# %%
import numpy as np

import minirnn as mr
from minirnn import explain
# %%
def gradient_of_h0(u, x):
    h0 = mr.Tensor([[0.0]], requires_grad=True)
    y, _ = mr.ops.rnn(np.full((1, 50, 1), x), h0, [[1.0]], [[u]], None)
    y.backward()
    return h0.grad.item()


for u in (0.9, 1.0, 1.1):
    assert np.isclose(gradient_of_h0(u, x=0.0), u**50)
    print(f"u = {u}: {gradient_of_h0(u, x=0.0):.4f}")
# %%
assert np.isclose(np.tanh(0.5 + 0.881), 0.881, atol=1e-3)
assert gradient_of_h0(1.0, x=0.5) < 1e-30
gradient_of_h0(1.0, x=0.5)
# %%
rng = np.random.default_rng(0)
x = 0.3 * rng.normal(size=(8, 60, 4))

traces = {}
for gain in (0.7, 1.0, 2.5):
    mr.manual_seed(0)
    layer = mr.layers.RNN(4, 64, dtype="float64")
    layer.cells[0].u.data *= gain
    with mr.trace() as traces[f"gain {gain}"]:
        layer(x).sum().backward()

left = [np.linalg.norm(t["dh_prev", 0]) / np.linalg.norm(t["dh", -1]) for t in traces.values()]
assert left[0] < 1e-8 and left[1] < 0.5 and left[2] > 100
explain.plot_gradient_norms(traces)
# %%
shares = np.linalg.norm(traces["gain 0.7"].scans[0].shares("w"), axis=(1, 2))
assert shares[-10:].sum() > 0.9 * shares.sum()
explain.plot_shares(traces["gain 0.7"], "w")
# %%
explain.source(mr.train.clip_grad_norm, "if max_norm <", "return norm")
# %%
p, q = mr.Tensor(1.0, requires_grad=True), mr.Tensor(1.0, requires_grad=True)
(30 * p + 40 * q).backward()
norm = mr.train.clip_grad_norm([p, q], max_norm=5)
assert np.allclose([norm, p.grad.item(), q.grad.item()], [50, 3, 4])
print(norm, p.grad.item(), q.grad.item())
# %%
def dw(window):
    w, h = mr.Tensor([[1.0]], requires_grad=True), None
    for _ in range(4 // window):
        y, h = mr.ops.rnn(np.ones((1, window, 1)), h, w, [[1.0]], None, activation="relu", return_sequences=True)
        y.sum().backward()
        h = h.detach()  # the value goes on, and the gradient stops here
    return w.grad.item()


assert (dw(window=4), dw(window=2)) == (10, 6)
print(dw(window=4), dw(window=2))
# %%
mr.manual_seed(0)
layer = mr.layers.RNN(4, 16, return_sequences=True, return_state=True, dtype="float64")
x = rng.normal(size=(8, 60, 4))


def step(state, x):
    y, state = layer(x, state)
    return ((y - 0.5) ** 2).sum(), state


figure = explain.plot_truncation(step, layer.parameters(), x)
errors = figure.axes[0].lines[0].get_ydata()
assert errors[0] > 0.3 > errors[-3] and errors[-1] < 1e-12
figure
# %%
def clip_by_norm(gradients, max_norm):
    raise NotImplementedError  # your code goes here


mr.exercises.check("clipping", clip_by_norm)
# %%
def truncated_du(hs, dy, u, window):
    du, dh = np.zeros_like(u), np.zeros_like(hs[0])
    raise NotImplementedError  # your code goes here


mr.exercises.check("truncation", truncated_du)
