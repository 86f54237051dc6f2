# %%
import minirnn as mr

mr.manual_seed(0)  # weights, dropout, shuffling and the generated tasks
utterances, speakers = mr.train.japanese_vowels("train")
model = mr.layers.Sequential(mr.layers.LSTM(12, 16, bidirectional=True), mr.layers.Linear(32, 9))
optimizer = mr.train.Adam(model.parameters(), lr=0.01)

for _ in range(5):
    for rows, targets in mr.train.batches(utterances, speakers, batch_size=32):
        x, mask = mr.train.pad(rows)
        optimizer.zero_grad()
        loss = mr.ops.cross_entropy(model(x, mask=mask), targets)
        loss.backward()
        mr.train.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step()
    print(f"loss {loss:.3f}")
# %%
import numpy as np

wave = np.sin(np.arange(401) / 5).reshape(1, -1, 1)
gru = mr.layers.GRU(1, 8, return_sequences=True, return_state=True)
readout = mr.layers.Linear(8, 1)
sgd = mr.train.SGD(gru.parameters() + readout.parameters(), lr=0.1, momentum=0.9)


def step(state, x, following):
    y, state = gru(x, state)
    return mr.ops.squared_error(readout(y), following), state


for _loss in mr.train.truncated_bptt(step, wave[:, :-1], wave[:, 1:], window=20):
    sgd.step()
    sgd.zero_grad()
# %%
text = mr.train.python_reference()[:20_000]
trainer = mr.train.CharTrainer(text, hidden_size=32, window=16)
for _ in range(20):
    trainer.step()
print(trainer.validate())
trainer.save("reference.safetensors")  # for CharTrainer.resume(path, text), or for either command
print(ascii(mr.train.CharModel.load("reference.safetensors").sample("The ", length=40)))
# %%
mr.train.save("vowels.safetensors", model, optimizer, extra={"epoch": 5})
assert mr.train.load("vowels.safetensors", model, optimizer) == {"epoch": 5}
