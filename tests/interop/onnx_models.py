"""Whole models to export. Between them they hold every part that `to_onnx` takes."""

import numpy as np

import minirnn as mr
from minirnn import ops
from minirnn.layers import GRU, LSTM, RNN, Dropout, Embedding, LayerNorm, Linear, Sequential
from tests.interop.common import I, draw

WORDS = 11
ZEROED = {"return_sequences": True, "zero_output_for_mask": True}
MODELS = {
    "tagger": lambda: Sequential(
        Embedding(WORDS, 6), Dropout(), LSTM(6, 8, num_layers=2, bidirectional=True, **ZEROED), Linear(16, 5)
    ),
    "classifier": lambda: Sequential(Embedding(WORDS, 6), GRU(6, 4, **ZEROED), RNN(4, 3), Linear(3, 2), ops.softmax),
    "pooled": lambda: Sequential(LayerNorm(I), GRU(I, 4, **ZEROED), Linear(4, 4), ops.masked_mean, ops.log_softmax),
    "time-major": lambda: Sequential(LSTM(I, 4, time_major=True, **ZEROED), ops.sigmoid, ops.last_step, ops.log),
    "nested": lambda: Sequential(
        Sequential(Linear(I, 4), ops.relu), Sequential(Linear(4, 4, bias=False), ops.exp), GRU(4, 2, return_state=True)
    ),
    "no recurrence": lambda: Sequential(
        ops.tanh, Linear(I, 2), np.tanh, ops.abs, ops.sqrt, ops.mask_outputs, ops.negative
    ),
}


def randomised(model):
    names, parameters = zip(*model.named_parameters(), strict=True)
    model.load_state_dict(dict(zip(names, draw(*[p.shape for p in parameters], seed=1), strict=True)))
    return model.eval()


def inputs_for(model, lengths, padded):
    """With `padded`, the lengths are an input, and the padding holds what no layer could read."""
    lengths = np.array(lengths, np.int32)
    valid = np.arange(lengths.max()) < lengths[:, None]
    if any(getattr(part, "time_major", False) for part in model.modules()):
        valid = valid.T
    if isinstance(model[0], Embedding):
        x, rubbish = np.random.default_rng(0).integers(WORDS, size=valid.shape), 999
    else:
        x, rubbish = draw((*valid.shape, I), dtype="float32")[0], np.nan
    if not padded:
        return {"x": x}
    x[~valid] = rubbish
    return {"x": x, "lengths": lengths}


def in_pieces(cell, run, path):
    """A character model's scores for a text, and those of its export, which `run` feeds the text in pieces."""
    mr.manual_seed(0)
    mr.interop.to_onnx(model := mr.train.CharModel("abcdefgh\né", 16, cell=cell), path)
    ids = np.random.default_rng(0).integers(10, size=(2, 30))
    state, scores = [np.zeros((2, 16), np.float32)] * (2 if cell == "lstm" else 1), []
    for piece in np.split(ids, [1, 2, 12], axis=1):
        y, *state = run(path, x=piece, **{f"initial_state_{k}": one for k, one in enumerate(state)})
        scores.append(y)
    return [model(ids), model.recurrent.state], [np.concatenate(scores, axis=1), state]
