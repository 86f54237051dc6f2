# %%
import numpy as np

import minirnn as mr

w = mr.Tensor([1.0, 2.0], requires_grad=True)
(w * w).sum().backward()
assert w.grad.numpy().tolist() == [2, 4]
# %%
mr.manual_seed(0)
rng = np.random.default_rng(0)
sentences = [rng.integers(10, size=rng.integers(2, 9)) for _ in range(256)]
tokens, mask = mr.train.pad(sentences)
tags, _ = mr.train.pad([(np.diff(s, prepend=9) > 0).astype(int) for s in sentences])


class Tagger(mr.layers.Module):
    def __init__(self):
        self.embedding = mr.layers.Embedding(10, 8)
        self.lstm = mr.layers.LSTM(8, 16, bidirectional=True, return_sequences=True)
        self.readout = mr.layers.Linear(32, 2)

    def forward(self, tokens, mask):
        return self.readout(self.lstm(self.embedding(tokens), mask=mask))


tagger = Tagger()
optimiser = mr.train.Adam(tagger.parameters(), lr=0.02)
for _ in range(30):
    for x, valid, y in mr.train.batches(tokens, mask, tags, batch_size=32):
        optimiser.zero_grad()
        mr.ops.cross_entropy(tagger(x, valid), y, valid).backward()
        mr.train.clip_grad_norm(tagger.parameters(), 1.0)
        optimiser.step()

assert (tagger(tokens, mask).numpy().argmax(axis=2) == tags)[mask].mean() > 0.95
mr.train.save("tagger.safetensors", tagger)
mr.train.load("tagger.safetensors", Tagger())
# %%
encoder = mr.layers.GRU(8, 16, return_sequences=True, return_state=True)
decoder = mr.layers.GRUCell(16, 16)

memory, state = encoder(tagger.embedding(tokens), mask=mask)  # memory is (B, T, 16)
outputs = []
for _ in range(3):
    weights = mr.ops.softmax((memory * state[0][:, None]).sum(axis=2), mask=mask)  # padding gets no attention
    y, state = decoder((memory * weights[:, :, None]).sum(axis=1), state)
    outputs.append(y)
assert mr.ops.stack(outputs, axis=1).shape == (256, 3, 16)
