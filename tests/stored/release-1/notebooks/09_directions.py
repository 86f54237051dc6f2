# %%
import numpy as np

import minirnn as mr
from minirnn import explain

w, u = mr.Tensor([[1.0]], requires_grad=True, name="w"), mr.Tensor([[0.5]], requires_grad=True, name="u")


def run(x, **options):
    """The outputs of our cell for one sequence, as a flat Tensor."""
    return mr.ops.rnn(mr.ops.reshape(x, (1, -1, 1)), None, w, u, None, activation="relu", **options)[0].reshape(-1)
# %%
explain.source(mr.ops.sequence.ReverseTime)
# %%
x = mr.Tensor([2.0, 4.0, 8.0], requires_grad=True, name="x")
with mr.trace() as trace:
    dx, dw, du = mr.grad(run(x, go_backwards=True, return_sequences=True), [x, w, u], [1, 2, 4])

for name, values in {"h": [8, 8, 6], "dh": [3, 4, 4], "dx": [3, 4, 4], "dh_prev": [1.5, 2, 2]}.items():
    assert trace[name].ravel().tolist() == values, name
assert (dx.numpy().tolist(), dw.item(), du.item()) == ([4, 4, 3], 48, 64)
trace
# %%
with mr.trace() as trace:
    (dx,) = mr.grad(run(x), x, [4])
assert trace["dh"].ravel().tolist() == dx.numpy().tolist() == [1, 2, 4]
assert trace["dh_prev"].ravel().tolist() == [0.5, 1, 2]
assert mr.grad(run(x, mask=[[1, 1, 0]]), x, [4])[0].numpy().tolist() == [2, 4, 0]

explain.graph(run(x, mask=[[1, 1, 0]], go_backwards=True))  # all four ops at once
# %%
explain.plot_layout([[1, 1, 1, 0, 0]], go_backwards=True)
# %%
padded, lengths = mr.Tensor([[2.0, 4.0, 8.0, 0.0, 0.0]], requires_grad=True), [3]
first = mr.ops.reverse_valid(padded, lengths=lengths)
outputs = run(first, lengths=lengths, return_sequences=True, zero_output_for_mask=True).reshape(1, 5)
second = mr.ops.reverse_valid(outputs, lengths=lengths)
third = mr.ops.reverse_time(second)

direct = run(padded, lengths=lengths, go_backwards=True, return_sequences=True)
assert third.numpy()[0].tolist() == direct.numpy().tolist() == [0, 0, 8, 8, 6]

gradients = mr.grad(third, [second, outputs, first, padded], [np.array([[9, 9, 1, 2, 4]])])
stages = [gradient.numpy()[0].tolist() for gradient in gradients]
assert stages == [[4, 2, 1, 9, 9], [1, 2, 4, 9, 9], [3, 4, 4, 0, 0], [4, 4, 3, 0, 0]]
stages
# %%
both = mr.layers.RNN(1, 1, activation="relu", bidirectional=True, bias=False)
both.load_state_dict({"cells.0.w": w, "cells.0.u": u, "cells.1.w": w, "cells.1.u": u})

summary = both(x.reshape(1, 3, 1), lengths=[2])
assert summary.numpy().tolist() == [[5, 4]]
assert mr.grad(summary.sum(), x)[0].numpy().tolist() == [1.5, 1.5, 0]
summary
# %%
with mr.trace() as trace:
    (dx,) = mr.grad(run(run(x, return_sequences=True)), x, [4])

lower, upper = trace.scans
assert upper["dx"].ravel().tolist() == lower["dh_output"].ravel().tolist() == [1, 2, 4]
assert lower["dh"].ravel().tolist() == dx.numpy().tolist() == [3, 4, 4]
lower.table("dh_output", "dh_next", "dh")
# %%
(train, train_speakers), (test, test_speakers) = mr.train.japanese_vowels("train"), mr.train.japanese_vowels("test")
mean, spread = np.concatenate(train).mean(axis=0), np.concatenate(train).std(axis=0)
train_x, train_mask = mr.train.pad([(recording - mean) / spread for recording in train])
test_x, test_mask = mr.train.pad([(recording - mean) / spread for recording in test])

mr.manual_seed(0)
model = mr.layers.Sequential(mr.layers.LSTM(12, 64, bidirectional=True), mr.layers.Linear(128, 9))
optimiser = mr.train.Adam(model.parameters(), lr=0.005)
for _ in range(20):
    for batch, mask, speakers in mr.train.batches(train_x, train_mask, train_speakers, batch_size=32):
        optimiser.zero_grad()
        mr.ops.cross_entropy(model(batch, mask=mask), speakers).backward()
        mr.train.clip_grad_norm(model.parameters(), 1.0)
        optimiser.step()

scores = model(test_x, mask=test_mask).numpy()
accuracy = np.mean(scores.argmax(axis=1) == test_speakers)
assert accuracy > 0.93
print(f"{accuracy:.1%} of {len(test)} unseen recordings are given to the right speaker.")
# %%
alone = model(test_x[:1, : len(test[0])]).numpy()
assert len(test[0]) < test_x.shape[1] and np.allclose(alone, scores[:1], atol=1e-4)
print("Padding changes nothing.")
# %%
class ReverseValid(mr.Op):
    def forward(self, x, lengths):
        raise NotImplementedError  # your code goes here

    def backward(self, dy):
        raise NotImplementedError  # your code goes here


mr.exercises.check("reversal", ReverseValid)
# %%
class LastStep(mr.Op):
    def forward(self, x, mask):
        raise NotImplementedError  # your code goes here

    def backward(self, dy):
        raise NotImplementedError  # your code goes here


mr.exercises.check("last_step", LastStep)
# %%
def bidirectional(ahead, back, x, mask):
    raise NotImplementedError  # your code goes here


mr.exercises.check("bidirectional", bidirectional)
# %%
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
        dx = da @ self.w.T
        dw = np.einsum("bti,bth->ih", self.x, da)
        du = np.einsum("btk,bth->kh", self.hs[:, :-1], da)
        return dx, dh, dw, du, da.sum(axis=(0, 1))


mr.exercises.check("bug_backwards", BackwardsRNN)
