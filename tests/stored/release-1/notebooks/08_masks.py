# %%
import matplotlib.pyplot as plt
import numpy as np

import minirnn as mr
from minirnn import explain
# %%
x, mask = mr.train.pad([[1, 2, 3], [4]])
print(x, mask, sep="\n")
# %%
explain.source(mr.ops.cell.forward_step, "new = ", "np.where")
# %%
w, u = mr.Tensor([[1.0]], requires_grad=True), mr.Tensor([[0.5]], requires_grad=True)
b = mr.Tensor([1.0], requires_grad=True)


def run(x, **options):
    x = mr.ops.reshape(x, (1, -1, 1))
    return mr.ops.rnn(x, None, w, u, b, activation="relu", return_sequences=True, **options)


assert run([3.0, 0, 0])[1].item() == 2.5
assert run([3.0, 0, 0], mask=[[1, 0, 0]])[1].item() == 4
assert run([0.0, 0, 3], mask=[[0, 0, 1]])[1].item() == 4  # padding on the left works too
print("With a mask, padding makes no difference.")
# %%
explain.plot_layout([[1, 1, 1, 0, 0], [1, 1, 0, 1, 1], [0, 0, 1, 1, 1]])
# %%
explain.source(mr.ops.cell.backward_step, "dprev = ", "return [np.where")
# %%
x = mr.Tensor([3.0, np.nan, 1.0], requires_grad=True)
with mr.trace() as trace:
    y, _ = run(x, mask=[[1, 0, 1]], zero_output_for_mask=True)
    gradients = mr.grad(y.reshape(3), [x, w, u, b], [1, 10, 2])

on_paper = {
    "h": [4, 4, 4],
    "dh_output": [1, 0, 2],
    "dh_next": [1, 1, 0],
    "dh": [2, 1, 2],
    "da": [2, 0, 2],
    "dx": [2, 0, 2],
    "dh_prev": [1, 1, 1],
}
for name, values in on_paper.items():
    assert trace[name].ravel().tolist() == values, name
assert [gradient.item() for gradient in gradients[1:]] == [8, 8, 4]
trace
# %%
y, _ = run(x, mask=[[1, 0, 1]])
(dx,) = mr.grad(y.reshape(3), x, [1, 10, 2])
assert dx.numpy().tolist() == [12, 0, 2]
dx
# %%
mr.manual_seed(0)
layer, inputs = mr.layers.LSTM(2, 3, dtype="float64"), np.random.default_rng(0).normal(size=(1, 5, 2))
valid = np.array([False, True, True, False, True])

with_mask = mr.grad(layer(inputs, mask=valid[None]).sum(), layer.parameters())
cut_out = mr.grad(layer(inputs[:, valid]).sum(), layer.parameters())
assert all(np.allclose(one.numpy(), other.numpy()) for one, other in zip(with_mask, cut_out, strict=True))
print("Masking two steps gives the same gradients as removing them.")
# %%
dates, ppm = mr.train.co2()
missing = np.isnan(ppm)

_, ax = plt.subplots(figsize=(7, 2.8), layout="constrained")
ax.plot(dates, ppm, linewidth=0.8, label="measured")
ax.plot(dates[missing], np.full(missing.sum(), 310), "|", label=f"{missing.sum()} missed weeks")
ax.set(xlabel="year", ylabel="CO$_2$, parts per million")
ax.legend()
plt.show()
# %%
now = np.arange(52, len(ppm) - 13)
now = now[~(missing[now] | missing[now + 13] | missing[now - 52] | missing[now - 39])]
weeks = now[:, None] + np.arange(-51, 1)
angle = 2 * np.pi * dates.astype(float)[weeks] / 365.25

x = np.stack([(ppm[weeks] - ppm[now, None]) / 3, np.sin(angle), np.cos(angle)], axis=2)
mask, change = ~missing[weeks], (ppm[now + 13] - ppm[now])[:, None]
early, late = dates[now + 13] < np.datetime64("1984"), dates[now] >= np.datetime64("1984")

mr.manual_seed(0)
model = mr.layers.Sequential(mr.layers.GRU(3, 16), mr.layers.Linear(16, 1))
optimiser = mr.train.Adam(model.parameters(), lr=0.01)
for epoch in range(30):  # an epoch is one pass over the training data
    optimiser.lr = 0.01 * (1 - epoch / 30)
    for x_batch, mask_batch, target in mr.train.batches(x[early], mask[early], change[early], batch_size=64):
        optimiser.zero_grad()
        mr.ops.squared_error(model(x_batch, mask=mask_batch), target).backward()
        optimiser.step()

forecasts = {
    "naive": 0,
    "seasonal": (ppm[now - 39] - ppm[now - 52])[late, None],
    "GRU": model(x[late], mask=mask[late]).numpy(),
}
errors = {name: np.sqrt(np.mean((forecast - change[late]) ** 2)) for name, forecast in forecasts.items()}
assert errors["GRU"] < errors["naive"] / 3 and errors["GRU"] < 1.2 * errors["seasonal"]
print(f"{(~mask).any(axis=1).sum()} of {len(x)} windows have a gap.")
for name, error in errors.items():
    print(f"{name:>8}: root mean squared error {error:.2f} ppm")
# %%
lost = np.isnan(model(x).numpy()[:, 0])
assert (lost == (~mask).any(axis=1)).all()
print(f"Without the mask, {lost.sum()} forecasts are NaN.")
# %%
class MaskedRNN(mr.Op):
    def forward(self, x, h0, w, u, b, mask):
        self.x, self.w, self.u, self.mask = x, w, u, mask
        self.hs = [h0]  # hs[t] is the state before step t, and hs[t + 1] the state after it
        for t in range(x.shape[1]):
            new = np.tanh(x[:, t] @ w + self.hs[t] @ u + b)
            self.hs.append(np.where(mask[:, t, None], new, self.hs[t]))
        return np.where(mask[:, :, None], np.stack(self.hs[1:], axis=1), 0), self.hs[-1]

    def backward(self, dy, dh):
        x, w, u, hs, mask = self.x, self.w, self.u, self.hs, self.mask
        dx, dw, du, db = np.zeros_like(x), np.zeros_like(w), np.zeros_like(u), np.zeros(len(u))
        raise NotImplementedError  # your code goes here


mr.exercises.check("masking", MaskedRNN)
# %%
class MaskedRNN(mr.Op):
    def forward(self, x, h0, w, u, b, mask):
        self.x, self.w, self.u, self.mask = x, w, u, mask
        self.hs = [h0]  # hs[t] is the state before step t, and hs[t + 1] the state after it
        for t in range(x.shape[1]):
            new = np.tanh(x[:, t] @ w + self.hs[t] @ u + b)
            self.hs.append(np.where(mask[:, t, None], new, self.hs[t]))
        return np.where(mask[:, :, None], np.stack(self.hs[1:], axis=1), 0), self.hs[-1]

    def backward(self, dy, dh):
        hs, das = np.stack(self.hs, axis=1), np.zeros(dy.shape)
        for t in reversed(range(dy.shape[1])):
            m = self.mask[:, t, None]
            das[:, t] = m * (dy[:, t] + dh) * (1 - hs[:, t + 1] ** 2)
            dh = das[:, t] @ self.u.T
        dw, du = np.einsum("bti,bth->ih", self.x, das), np.einsum("btk,bth->kh", hs[:, :-1], das)
        return das @ self.w.T, dh, dw, du, das.sum(axis=(0, 1)), None


mr.exercises.check("bug_mask", MaskedRNN)
