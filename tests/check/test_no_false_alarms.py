"""1,000 seeded checks of the library's own ops and layers. None may fail."""

import numpy as np
import pytest

import minirnn as mr
from minirnn import layers, ops


def recurrent(rng, x):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    kind, options = pick(
        (layers.RNN, {"activation": pick("tanh", "relu")}),
        (layers.GRU, {"reset_after": pick(True, False)}),
        (layers.LSTM, {"peephole": pick(True, False), "cell_clip": pick(None, 0.3)}),
    )
    flags = ["bidirectional", "return_sequences", "return_state", "go_backwards", "stateful", "time_major"]
    options |= {flag: pick(True, False) for flag in [*flags, "zero_output_for_mask"]}
    depth, between = pick(1, 1, 2), pick(0, 0.4)
    options |= {"num_layers": depth, "dropout": between if depth > 1 else 0, "recurrent_dropout": pick(0, 0, 0.4)}
    layer = kind(3, 2, **options)
    return layer, {"x": x, "mask": pick(None, rng.random(x.shape[:2]) < 0.7)}


def case(seed):
    rng = np.random.default_rng(seed)
    mr.manual_seed(seed)
    x, y = rng.standard_normal((2, 2, 2, 3)) * 10 ** rng.uniform(-2, 1)
    x = x.round() if seed % 7 == 0 else x  # zeros and ties
    mask, ids = rng.random((2, 2)) < 0.7, rng.integers(3, size=(2, 2))
    if seed % 5 == 0:
        return recurrent(rng, x)
    unary = [ops.tanh, ops.sigmoid, ops.relu, ops.exp, ops.abs, ops.softmax, ops.log_softmax, ops.dropout, ops.sum]
    unary += [ops.mean, ops.max, ops.min, ops.transpose, ops.unstack, ops.reverse_time, lambda a: a.clip(-0.5, 1)]
    binary = [ops.add, ops.subtract, ops.multiply, ops.divide, ops.maximum, ops.minimum, ops.squared_error]
    binary += [lambda a, b: a @ b[0].T, lambda a, b: ops.concatenate([a, b]), lambda a, b: ops.where(a > b, a, b * b)]
    choices = [
        *[(fn, [x]) for fn in unary],
        *[(fn, [x, y]) for fn in binary],
        *[(fn, [np.abs(y)]) for fn in (ops.log, ops.sqrt)],
        *[(fn, [x, mask]) for fn in (ops.mask_outputs, ops.last_step, ops.masked_mean)],
        (ops.power, [np.abs(y), x]),
        (ops.index, [x, ids % 2]),
        (ops.reverse_valid, {"x": x, "lengths": ids[0]}),
        (ops.cross_entropy, [x, ids, mask]),
        (ops.binary_cross_entropy, [x, rng.random(x.shape)]),
        (layers.Embedding(3, 2), [ids]),
        (layers.LayerNorm(3), [x]),
        (layers.Sequential(layers.Linear(3, 3), ops.relu, layers.Dropout(), layers.Linear(3, 2)), [x]),
        (layers.LSTMCell(3, 1), [x[0]]),
    ]
    return choices[rng.integers(len(choices))]


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 1000, 100))
def test_a_hundred_seeds(first):
    for seed in range(first, first + 100):
        report = mr.gradcheck(*case(seed), seed=seed, directions=2 if seed % 5 == 0 and seed % 50 else None)
        assert report.ok, f"seed {seed}\n{report}"
