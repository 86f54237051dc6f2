# %%
import numpy as np
import minirnn as mr


def adder(**options):
    layer = mr.layers.RNN(1, 1, activation="relu", bias=False, **options)
    layer.load_state_dict({name: np.ones_like(w) for name, w in layer.state_dict().items()})
    return layer


def steps(*values):
    return np.reshape(values, (1, -1, 1))


def flat(y):
    return y.numpy().ravel().tolist()
# %%
assert flat(adder()(steps(1, 2, 3))) == [6]
assert flat(adder(return_sequences=True)(steps(1, 2, 3))) == [1, 3, 6]
# %%
every = adder(return_sequences=True)
assert flat(every(steps(1, 2, np.nan), lengths=[2])) == [1, 3, 3]
assert flat(every(steps(9, 1, 9, 2), mask=[[0, 1, 0, 1]])) == [0, 1, 1, 3]

zeroed = adder(return_sequences=True, zero_output_for_mask=True)
assert flat(zeroed(steps(1, 2, 9), lengths=[2])) == [1, 3, 0]
# %%
ids, mask = mr.train.pad([[4, 1, 7], [2]], -1)
tags, _ = mr.train.pad([[0, 2, 1], [1]], -1)
tagger = mr.layers.Sequential(
    mr.layers.Embedding(10, 8),
    mr.layers.GRU(8, 16, bidirectional=True, return_sequences=True),
    mr.layers.Linear(32, 3),
)
mr.ops.cross_entropy(tagger(ids, mask=mask), tags, mask).backward()  # the mean over the four real steps
# %%
backwards = adder(go_backwards=True, return_sequences=True)
assert flat(backwards(steps(1, 2, 3))) == [3, 5, 6]
assert flat(backwards(steps(1, 2, 9), lengths=[2])) == [0, 2, 3]
# %%
y = adder(bidirectional=True, return_sequences=True)(steps(1, 2, 3, 9), lengths=[3])
assert flat(y[..., 0]) == [1, 3, 6, 0]
assert flat(y[..., 1]) == [6, 5, 3, 0]
assert flat(adder(bidirectional=True)(steps(1, 2, 3, 9), lengths=[3])) == [6, 6]
# %%
assert flat(adder(num_layers=2, return_sequences=True)(steps(1, 2, 3))) == [1, 4, 10]
# %%
layer = adder(return_state=True)
_, state = layer(steps(1, 2))
y, _ = layer(steps(3), state)
assert flat(y) == [6]

_, state = mr.layers.LSTM(1, 4, num_layers=3, bidirectional=True, return_state=True)(steps(1, 2))
assert len(state) == 3 * 2 * 2
# %%
layer = adder(stateful=True)
assert flat(layer(steps(1, 2))) == [3]
assert flat(layer(steps(3))) == [6]
layer.reset_state()
assert flat(layer(steps(3))) == [3]
# %%
cell, state, y = mr.layers.LSTMCell(4, 4), None, np.ones((1, 4))
for _ in range(3):
    y, state = cell(y, state)
# %%
layer, ones = adder(recurrent_dropout=0.5, return_sequences=True), steps(1, 1, 1)
assert flat(layer(ones)) in ([1, 1, 1], [1, 3, 7])  # h is dropped at every step, or doubled at every step
assert flat(layer.eval()(ones)) == [1, 2, 3]
