# %%
from contextlib import nullcontext

import numpy as np

import minirnn as mr
# %%
class FirstAttempt(mr.Cell):
    gates = ("f", "n")

    def forward(self, step, h_prev):
        f = mr.sigmoid(step.affine(h_prev, "f"))
        n = np.tanh(step.affine(f * h_prev, "n"))
        step.save(f=f, n=n, h_prev=h_prev)
        return (1 - f) * h_prev + f * n

    def backward(self, step, dh):
        f, n, h_prev = step.load("f", "n", "h_prev")
        dfh = step.affine_backward(n=dh * f * (1 - n * n))
        df = dh * (n - h_prev)
        return dh * (1 - f) + dfh * f + step.affine_backward(f=df * f * (1 - f))
# %%
diagnosis = mr.diagnose(FirstAttempt)
assert not diagnosis.ok and "gate block f)" in str(diagnosis)
diagnosis
# %%
proof = mr.prove(FirstAttempt)
assert not proof.ok
proof
# %%
class MinimalGatedUnit(FirstAttempt):
    def backward(self, step, dh):
        f, n, h_prev = step.load("f", "n", "h_prev")
        dfh = step.affine_backward(n=dh * f * (1 - n * n))
        df = dh * (n - h_prev) + dfh * h_prev
        return dh * (1 - f) + dfh * f + step.affine_backward(f=df * f * (1 - f))


h0 = mr.Tensor([[1.0]], requires_grad=True)
with mr.trace() as trace:
    y, _ = mr.ops.scan(MinimalGatedUnit(), np.zeros((1, 1, 1)), [h0], np.zeros((1, 2)), [[4.0, 4.0]], [-4.0, -2.0])
    y.backward()
assert [trace[name].item() for name in ("f", "n", "dfh", "df", "dh_prev")] == [0.5, 0, 2, 1, 2.5]

mr.manual_seed(0)
rng = np.random.default_rng(0)
layer = mr.layers.Recurrent(MinimalGatedUnit(), 2, 3, bidirectional=True, return_sequences=True, dtype="float64")
inputs = {"x": rng.normal(size=(2, 4, 2)), "mask": np.array([[1, 0, 1, 1], [1, 1, 0, 0]])}
assert mr.gradcheck(layer, inputs).ok

proof = mr.prove(MinimalGatedUnit)
assert proof.ok
proof
# %%
fast = mr.fused if mr.fuse.available() else nullcontext

plain = mr.grad(layer(**inputs).sum(), layer.parameters())
with fast():
    fused = mr.grad(layer(**inputs).sum(), layer.parameters())
assert all(np.allclose(a.numpy(), b.numpy(), rtol=0, atol=1e-12) for a, b in zip(plain, fused, strict=True))

source = mr.fuse.source(MinimalGatedUnit())
print(source[: source.index("def backward_1")])
# %%
START, STOP = 10, 11


def examples(count):
    digits = [rng.integers(10, size=rng.integers(1, 7)) for _ in range(count)]
    question, question_mask = mr.train.pad(digits)
    shown, answer_mask = mr.train.pad([[START, *sorted(row)] for row in digits])
    answer, _ = mr.train.pad([[*sorted(row), STOP] for row in digits])
    return question, question_mask, shown, answer, answer_mask


class Sorter(mr.layers.Module):  # a Module finds the weights of the layers in its attributes
    def __init__(self, H):
        self.embedding = mr.layers.Embedding(12, 16)
        self.encoder = mr.layers.Recurrent(MinimalGatedUnit(), 16, H, return_state=True)
        self.decoder = mr.layers.Recurrent(MinimalGatedUnit(), 16, H, return_state=True, return_sequences=True)
        self.readout = mr.layers.Linear(H, 12)

    def encode(self, question, mask):
        return self.encoder(self.embedding(question), mask=mask)[1]

    def decode(self, shown, state):
        y, state = self.decoder(self.embedding(shown), state)
        return self.readout(y), state


mr.manual_seed(0)
model, updates = Sorter(64), 1500
optimiser = mr.train.Adam(model.parameters())
with fast():
    for update in range(updates):
        question, question_mask, shown, answer, answer_mask = examples(64)
        optimiser.zero_grad()
        scores, _ = model.decode(shown, model.encode(question, question_mask))
        loss = mr.ops.cross_entropy(scores, answer, answer_mask)
        loss.backward()
        mr.train.clip_grad_norm(model.parameters(), 1.0)
        optimiser.lr = 0.01 * (1 - update / updates)
        optimiser.step()
        if update % 300 == 0:
            print(f"update {update:4}: loss {loss.item():.3f}")
# %%
question, question_mask, _, answer, answer_mask = examples(500)
with mr.no_grad():
    state, written = model.encode(question, question_mask), [np.full((500, 1), START)]
    for _ in range(answer.shape[1]):
        scores, state = model.decode(written[-1], state)
        written.append(scores.numpy().argmax(axis=2))
written = np.hstack(written[1:])

right = ((written == answer) | ~answer_mask).all(axis=1)
assert right.mean() > 0.9
print(f"{right.mean():.1%} of 500 fresh lists are sorted perfectly. For example:")
for row, mask, output in list(zip(question, question_mask, written, strict=True))[:4]:
    print(f"{row[mask]} -> {output[: mask.sum()]}")
# %%
class CoupledLSTM(mr.Cell):
    gates = ("f", "g", "o")
    states = ("h", "c")

    def forward(self, step, h_prev, c_prev):
        raise NotImplementedError  # your code goes here

    def backward(self, step, dh, dc):
        raise NotImplementedError  # your code goes here


mr.exercises.check("coupled_lstm", CoupledLSTM)
