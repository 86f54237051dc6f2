# %%
import numpy as np

import minirnn as mr
from minirnn import explain
# %%
explain.source(mr.ops.cells.RNN, "def forward", "return dh_prev")
# %%
explain.source(mr.ops.cell.backward_step, "dstate = list", "+ dy_k")
# %%
x = mr.Tensor([[[1.0], [-1.0], [0.5]]], requires_grad=True)
h0, w, u = (mr.Tensor([[value]], requires_grad=True) for value in (0.5, 1.0, 0.5))
b = mr.Tensor([0.0], requires_grad=True)
targets = np.array([[[0.0], [1.0], [-1.0]]])

with mr.trace() as trace:
    y, h = mr.ops.rnn(x, h0, w, u, b, return_sequences=True)
    L = ((y - targets) ** 2).sum() / 2
    L.backward()

on_paper = {
    "a": [1.25, -0.576, 0.24],
    "h": [0.848, -0.52, 0.236],
    "dh_output": [0.848, -1.52, 1.236],
    "dh_next": [-0.342, 0.584, 0],
    "dh": [0.507, -0.936, 1.236],
    "da": [0.142, -0.683, 1.167],
    "dx": [0.142, -0.683, 1.167],
    "dh_prev": [0.071, -0.342, 0.584],
}
for name, values in on_paper.items():
    assert np.allclose(trace[name].ravel(), values, atol=5e-4), name

terms = {
    "dw": [0.142, 0.683, 0.584],
    "du": [0.071, -0.58, -0.606],
    "db": [0.142, -0.683, 1.167],
}
for name, values in terms.items():
    assert np.allclose(trace.scans[0].shares(name[1]).ravel(), values, atol=5e-4), name

totals = [weight.grad.item() for weight in (w, u, b)]
assert np.allclose(totals, [1.409, -1.115, 0.626], atol=5e-4)
print("Every number in the three tables agrees with the library.")
# %%
trace
# %%
first, middle, last = trace["h"].ravel()


def loss_from(middle, last):
    return (first**2 + (middle - 1) ** 2 + (last + 1) ** 2) / 2


eps = 1e-7
partial = (loss_from(middle + eps, last) - L.item()) / eps
total = (loss_from(middle + eps, np.tanh(0.5 + (middle + eps) * 0.5)) - L.item()) / eps
assert np.allclose([partial, total], [trace["dh_output", 1].item(), trace["dh", 1].item()], atol=1e-5)
print(f"partial {partial:.3f}, total {total:.3f}")
# %%
mr.manual_seed(0)
layer = mr.layers.RNN(input_size=2, hidden_size=3, return_sequences=True)
report = mr.gradcheck(layer, [np.random.default_rng(0).normal(size=(4, 5, 2))])
assert report.ok
report
# %%
class RNNStep(mr.Op):
    def forward(self, x, h_prev, w, u, b):
        self.x, self.h_prev, self.w, self.u = x, h_prev, w, u
        self.h = np.tanh(x @ w + h_prev @ u + b)
        return self.h

    def backward(self, dh):
        raise NotImplementedError  # your code goes here


mr.exercises.check("rnn_step", RNNStep)
# %%
class RNN(mr.Op):
    def forward(self, x, h0, w, u, b):
        self.x, self.w, self.u = x, w, u
        self.hs = [h0]  # hs[t] is the state before step t, and hs[t + 1] the state after it
        for t in range(x.shape[1]):
            self.hs.append(np.tanh(x[:, t] @ w + self.hs[t] @ u + b))
        return np.stack(self.hs[1:], axis=1), self.hs[-1]

    def backward(self, dy, dh):
        x, w, u, hs = self.x, self.w, self.u, self.hs
        dx, dw, du, db = np.zeros_like(x), np.zeros_like(w), np.zeros_like(u), np.zeros(len(u))
        raise NotImplementedError  # your code goes here


mr.exercises.check("bptt", RNN)
# %%
class RNN(mr.Op):
    def forward(self, x, h0, w, u, b):
        self.x, self.w, self.u = x, w, u
        self.hs = [h0]  # hs[t] is the state before step t, and hs[t + 1] the state after it
        for t in range(x.shape[1]):
            self.hs.append(np.tanh(x[:, t] @ w + self.hs[t] @ u + b))
        return np.stack(self.hs[1:], axis=1), self.hs[-1]

    def backward(self, dy, dh):
        x, w, u, hs = self.x, self.w, self.u, self.hs
        dx, dw, du, db = np.zeros_like(x), np.zeros_like(w), np.zeros_like(u), np.zeros(len(u))
        for t in reversed(range(x.shape[1])):
            da = (dy[:, t] + dh) * (1 - hs[t + 1] ** 2)
            dx[:, t] = da @ w.T
            dw += x[:, t].T @ da
            du += hs[t - 1].T @ da
            db += da.sum(axis=0)
            dh = da @ u.T
        return dx, dh, dw, du, db


mr.exercises.check("bug_rnn", RNN)
