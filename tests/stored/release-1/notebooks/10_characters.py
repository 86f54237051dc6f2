# %%
import matplotlib.pyplot as plt
import numpy as np

import minirnn as mr
from minirnn import explain
# %%
text = mr.train.python_reference()
vocabulary = mr.train.Vocabulary(text)
ids = vocabulary.encode(text)
cut = len(ids) * 9 // 10
print(f"{len(text):,} characters, of {len(vocabulary)} kinds. For example:\n\n{text[:200]}")
# %%
counts = np.full((len(vocabulary), len(vocabulary)), 0.1)  # a little for every pair, so that none is impossible
np.add.at(counts, (ids[: cut - 1], ids[1:cut]), 1)
p = counts / counts.sum(axis=1, keepdims=True)
counting = -np.log(p[ids[cut:-1], ids[cut + 1 :]]).mean()
print(f"Knowing nothing: {np.log(len(vocabulary)):.2f} nats. Counting pairs: {counting:.2f} nats.")
# %%
explain.source(mr.train.CharModel.forward)
# %%
mr.manual_seed(0)
model = mr.train.CharModel(vocabulary, hidden_size=128)
optimiser = mr.train.Adam(model.parameters(), lr=0.01)
rows, window, losses = ids[: cut // 32 * 32].reshape(32, -1), 48, []

for _ in range(3):
    model.reset_state()
    for start in range(0, rows.shape[1] - window, window):
        inputs, targets = rows[:, start : start + window], rows[:, start + 1 : start + window + 1]
        optimiser.zero_grad()
        loss = mr.ops.cross_entropy(model(inputs), targets)
        loss.backward()
        mr.train.clip_grad_norm(model.parameters(), 1.0)
        optimiser.step()
        losses.append(loss.item())

unseen = model.loss(ids[cut:])
assert unseen < counting - 0.5

_, ax = plt.subplots(figsize=(6.4, 3), layout="constrained")
ax.plot(losses, linewidth=0.7, label="LSTM, on its training text")
ax.plot(len(losses), unseen, "o", label=f"LSTM, on unseen text: {unseen:.2f}")
ax.axhline(counting, color="grey", linestyle="--", label=f"counting pairs, on unseen text: {counting:.2f}")
ax.set(xlabel="updates", ylabel="loss, in nats per character")
ax.legend()
plt.show()
# %%
assert np.allclose(mr.ops.softmax(np.log([0.2, 0.8]) / 0.5).numpy(), [1 / 17, 16 / 17])
for temperature in (0.3, 0.8, 1.5):
    sample = model.sample("The class ", length=160, temperature=temperature)
    print(f"At {temperature}: The class {' '.join(sample.split())}\n")
# %%
found = explain.saliency(model, 'The method is called by the built-in function "repr()', target='"')
found
# %%
places = np.random.default_rng(0).integers(cut + 64, len(ids), size=1500)
strength = np.mean([explain.saliency(model, text[k - 40 : k], text[k]).scores[::-1] for k in places[:60]], axis=0)

contexts, context_losses = [1, 2, 4, 8, 16, 32, 64], []
with mr.no_grad():  # we need no gradients here, so no graph is kept
    for length in contexts:
        model.reset_state()
        scores = model(ids[places[:, None] + np.arange(-length, 0)])[:, -1]
        context_losses.append(mr.ops.cross_entropy(scores, ids[places]).item())
model.reset_state()

assert strength[0] > 5 * strength[20] > 0
assert context_losses[0] - context_losses[3] > 3 * (context_losses[3] - context_losses[-1])

_, (left, right) = plt.subplots(1, 2, figsize=(8, 2.8), layout="constrained")
left.semilogy(np.arange(1, 41), strength)
left.set(xlabel="characters back", ylabel="mean norm of the gradient")
right.semilogx(contexts, context_losses, "o-", base=2)
right.set(xlabel="characters that the model may read", ylabel="loss, in nats")
plt.show()
# %%
line = 'the value of "x" is (a + b). If not'
with mr.trace() as trace:
    model(vocabulary.encode(line)[None])
model.reset_state()
explain.plot_gates(trace, ["f", "c"], labels=line)
# %%
def probabilities(scores, temperature):
    raise NotImplementedError  # your code goes here


mr.exercises.check("temperature", probabilities)
