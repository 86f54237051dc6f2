# %%
import matplotlib.pyplot as plt
import numpy as np

import minirnn as mr
from minirnn import explain
# %%
explain.source(mr.ops.cells.LSTM.backward)
# %%
x = np.array([[[1.0], [-1.0], [0.5]]])
h0, c0 = np.array([[0.0]]), np.array([[0.5]])
w = mr.Tensor([[1.0, 0.0, 1.0, 1.0]], requires_grad=True)
u = mr.Tensor([[0.5, 0.5, 1.0, -0.5]], requires_grad=True)
b = mr.Tensor([0.0, 2.0, 0.0, 0.0], requires_grad=True)

with mr.trace() as trace:
    y, h, c = mr.ops.lstm(x, h0, c0, w, u, b)  # without return_sequences, y is the last output
    y.backward()

on_paper = {
    "i": [0.731, 0.327, 0.639],
    "f": [0.881, 0.907, 0.888],
    "g": [0.762, -0.417, 0.565],
    "o": [0.731, 0.218, 0.606],
    "c": [0.997, 0.768, 1.043],
    "tanh_c": [0.76, 0.646, 0.779],
    "h": [0.556, 0.141, 0.472],
    "dh": [0.056, 0.035, 1],
    "do": [0.042, 0.023, 0.779],
    "dc": [0.213, 0.216, 0.238],
    "di": [0.162, -0.09, 0.135],
    "df": [0.106, 0.215, 0.183],
    "dg": [0.156, 0.071, 0.152],
    "dc_prev": [0.187, 0.196, 0.211],
    "da_i": [0.032, -0.02, 0.031],
    "da_f": [0.011, 0.018, 0.018],
    "da_g": [0.065, 0.058, 0.103],
    "da_o": [0.008, 0.004, 0.186],
    "dh_prev": [0.083, 0.056, 0.035],
}
for name, values in on_paper.items():
    assert np.allclose(trace[name].ravel(), values, atol=5e-4), name
assert np.allclose(w.grad.numpy(), [0.067, 0.002, 0.059, 0.097], atol=5e-4)
assert np.allclose(u.grad.numpy(), [-0.007, 0.013, 0.047, 0.028], atol=5e-4)
assert np.allclose(b.grad.numpy(), [0.043, 0.048, 0.227, 0.198], atol=5e-4)
trace
# %%
with mr.trace() as unrolled:
    h, c = h0, c0
    for t in range(3):
        a_i, a_f, a_g, a_o = mr.ops.split(x[:, t] @ w + h @ u + b, 4, axis=1)
        c = a_f.sigmoid() * c + a_i.sigmoid() * a_g.tanh()
        h = a_o.sigmoid() * c.tanh()

for weight, gradient in zip((w, u, b), mr.grad(h, [w, u, b]), strict=True):
    assert np.allclose(gradient.numpy(), weight.grad.numpy(), rtol=0, atol=1e-14)
print(f"The same gradients, from {len(unrolled.ops)} ops in place of {len(trace.ops)}.")
# %%
mr.manual_seed(0)
inputs, traces = np.random.default_rng(0).normal(size=(8, 60, 4)), {}
rnn, lstm = mr.layers.RNN(4, 32), mr.layers.LSTM(4, 32, forget_bias=3)  # 3, on top of the usual 1
for label, layer in {"RNN": rnn, "LSTM, forget bias 4": lstm}.items():
    with mr.trace() as traces[label]:
        layer(inputs).sum().backward()

assert np.allclose(mr.sigmoid(np.array([0, 1, 4])) ** 20, [1e-6, 0.002, 0.7], rtol=0.06)
assert np.linalg.norm(traces["LSTM, forget bias 4"]["dc_prev", 0]) > 100 * np.linalg.norm(traces["RNN"]["dh_prev", 0])
explain.plot_gradient_norms(traces)
# %%
for cell_clip, expected in ((None, 0.5), (1.0, 0.0)):
    old = mr.Tensor([[3.0]], requires_grad=True)
    _, _, new = mr.ops.lstm(x[:, :1], None, old, np.zeros((1, 4)), np.zeros((1, 4)), None, cell_clip=cell_clip)
    assert mr.grad(new, old)[0].item() == expected

layer = mr.layers.LSTM(4, 3, peephole=True, forget_bias=1.0, cell_clip=0.5)
layer.cells[0].vectors.data += 0.5  # the peepholes start at 0, which would hide their terms
report = mr.gradcheck(layer, [inputs[:2, :5]])
assert report.ok
report
# %%
def train(kind, updates=1200):
    mr.manual_seed(0)
    model = mr.layers.Sequential(kind(2, 24), mr.layers.Linear(24, 1))
    optimiser, losses = mr.train.Adam(model.parameters(), lr=0.01), []
    for _ in range(updates):
        x, sums = mr.train.adding_task(batch_size=48, length=60)
        optimiser.zero_grad()
        loss = mr.ops.squared_error(model(x), sums)
        loss.backward()
        mr.train.clip_grad_norm(model.parameters(), 1.0)
        optimiser.step()
        losses.append(loss.item())
    return np.reshape(losses, (-1, 50)).mean(axis=1)


curves = {"plain RNN": train(mr.layers.RNN), "LSTM": train(mr.layers.LSTM)}
assert curves["LSTM"][-1] < 0.02 and curves["plain RNN"][-1] > 0.1

_, ax = plt.subplots(figsize=(6.4, 3), layout="constrained")
for label, curve in curves.items():
    ax.plot(np.arange(1, len(curve) + 1) * 50, curve, label=label)
ax.set(xlabel="updates", ylabel="mean squared error", yscale="log")
ax.legend()
plt.show()
# %%
class LSTM(mr.Cell):
    gates = ("i", "f", "g", "o")
    states = ("h", "c")

    def forward(self, step, h_prev, c_prev):
        a_i, a_f, a_g, a_o = step.affine(h_prev)
        i, f, g, o = mr.sigmoid(a_i), mr.sigmoid(a_f), np.tanh(a_g), mr.sigmoid(a_o)
        c = f * c_prev + i * g
        step.save(i=i, f=f, g=g, o=o, c_prev=c_prev, c=c)
        return o * np.tanh(c), c

    def backward(self, step, dh, dc):
        i, f, g, o, c_prev, c = step.load("i", "f", "g", "o", "c_prev", "c")
        raise NotImplementedError  # your code goes here


mr.exercises.check("lstm_step", LSTM)
# %%
class LSTM(mr.Op):
    def forward(self, x, h0, c0, w, u, b):
        self.x, self.w, self.u, self.steps = x, w, u, []
        h, c, y = h0, c0, []
        for t in range(x.shape[1]):
            h_prev, c_prev = h, c
            a_i, a_f, a_g, a_o = np.split(x[:, t] @ w + h_prev @ u + b, 4, axis=1)
            i, f, g, o = mr.sigmoid(a_i), mr.sigmoid(a_f), np.tanh(a_g), mr.sigmoid(a_o)
            c = f * c_prev + i * g
            h = o * np.tanh(c)
            self.steps.append((h_prev, c_prev, i, f, g, o, c))
            y.append(h)
        return np.stack(y, axis=1), h, c

    def backward(self, dy, dh, dc):
        x, w, u = self.x, self.w, self.u
        dx, dw, du, db = np.zeros_like(x), np.zeros_like(w), np.zeros_like(u), np.zeros(u.shape[1])
        raise NotImplementedError  # your code goes here


mr.exercises.check("lstm_bptt", LSTM)
# %%
class PeepholeLSTM(mr.Cell):
    gates = ("i", "f", "g", "o")
    states = ("h", "c")
    vectors = ("v_i", "v_f", "v_o")

    def forward(self, step, h_prev, c_prev):
        a_i, a_f, a_g, a_o = step.affine(h_prev)
        v_i, v_f, v_o = step.vector("v_i", "v_f", "v_o")
        i, f, g = mr.sigmoid(a_i + v_i * c_prev), mr.sigmoid(a_f + v_f * c_prev), np.tanh(a_g)
        c = f * c_prev + i * g
        o = mr.sigmoid(a_o + v_o * c)
        step.save(i=i, f=f, g=g, o=o, c_prev=c_prev, c=c)
        return o * np.tanh(c), c

    def backward(self, step, dh, dc):
        i, f, g, o, c_prev, c = step.load("i", "f", "g", "o", "c_prev", "c")
        v_i, v_f, v_o = step.vector("v_i", "v_f", "v_o")
        raise NotImplementedError  # your code goes here


mr.exercises.check("peepholes", PeepholeLSTM)
# %%
class LSTM(mr.Op):
    def forward(self, x, h0, c0, w, u, b):
        self.x, self.w, self.u, self.steps = x, w, u, []
        h, c, y = h0, c0, []
        for t in range(x.shape[1]):
            h_prev, c_prev = h, c
            a_i, a_f, a_g, a_o = np.split(x[:, t] @ w + h_prev @ u + b, 4, axis=1)
            i, f, g, o = mr.sigmoid(a_i), mr.sigmoid(a_f), np.tanh(a_g), mr.sigmoid(a_o)
            c = f * c_prev + i * g
            h = o * np.tanh(c)
            self.steps.append((h_prev, c_prev, i, f, g, o, c))
            y.append(h)
        return np.stack(y, axis=1), h, c

    def backward(self, dy, dh, dc):
        x, w, u = self.x, self.w, self.u
        dx, das = np.zeros_like(x), np.zeros((*x.shape[:2], u.shape[1]))
        for t in reversed(range(x.shape[1])):
            _, c_prev, i, f, g, o, c = self.steps[t]
            dh = dy[:, t] + dh
            dc = dh * o * (1 - np.tanh(c) ** 2)
            gates = [dc * g, dc * c_prev, dc * i, dh * np.tanh(c)]
            slopes = [i * (1 - i), f * (1 - f), 1 - g * g, o * (1 - o)]
            das[:, t] = np.hstack(gates) * np.hstack(slopes)
            dx[:, t], dh, dc = das[:, t] @ w.T, das[:, t] @ u.T, dc * f
        h_prev = np.stack([step[0] for step in self.steps], axis=1)
        dw, du = np.einsum("bti,btk->ik", x, das), np.einsum("bth,btk->hk", h_prev, das)
        return dx, dh, dc, dw, du, das.sum(axis=(0, 1))


mr.exercises.check("bug_lstm", LSTM)
