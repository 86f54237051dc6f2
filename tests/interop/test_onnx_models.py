"""Exporting whole models, against onnx's reference evaluator. It ignores lengths, so tests/peers checks those."""

import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import minirnn as mr
from minirnn import ops
from minirnn.interop import from_onnx, to_onnx
from minirnn.layers import GRU, LSTM, Embedding, Linear, LSTMCell, Sequential
from tests.interop.common import LENGTHS, B, H, I, T, assert_same, draw
from tests.interop.onnx_models import MODELS, in_pieces, inputs_for, randomised


def run(path, **inputs):
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    return ReferenceEvaluator(model).run(None, inputs)


@pytest.mark.parametrize("name", MODELS)
def test_a_sequential(name, tmp_path):
    to_onnx(model := randomised(MODELS[name]()), path := tmp_path / "model.onnx")
    inputs = inputs_for(model, LENGTHS, padded=False)
    assert_same(model(**inputs), run(path, **inputs))


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_a_character_model_carries_its_state(cell, tmp_path):
    assert_same(*in_pieces(cell, run, path := tmp_path / "model.onnx"))
    stored = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert stored == {"characters": mr.train.CharModel("abcdefgh\né").vocabulary.characters}


def test_states_are_numbered_through_the_layers(tmp_path):
    lower, upper = LSTM(I, 4, return_sequences=True, stateful=True), GRU(4, H, stateful=True)
    model = randomised(Sequential(lower, ops.reverse_time, upper))
    to_onnx(model, path := tmp_path / "model.onnx", initial_state=True)
    x = draw((B, T, I), dtype="float32")[0]
    model(x)
    state = {f"initial_state_{k}": one.numpy() for k, one in enumerate(lower.state + upper.state)}
    assert_same([model(x), lower.state, upper.state], run(path, x=x, **state))


def test_a_taggers_layer_comes_back(tmp_path):
    to_onnx(model := randomised(MODELS["tagger"]()), path := tmp_path / "model.onnx")
    layer, x = from_onnx(path), draw((B, T, 6), dtype="float32")[0]
    assert_same(layer(x), model[2](x))
    assert [kind for kind, _ in layer.left_out] == ["Gather", "MatMul"]


class Doubled(Linear):
    def forward(self, x):
        return 2 * super().forward(x)


REFUSED = {
    "<lambda>": [GRU(I, H), lambda x: x],
    "Doubled's own forward": [Sequential(Doubled(I, H))],
    "LSTMCell": [LSTMCell(I, H)],
    "cell_clip": [LSTM(I, H, cell_clip=1.0)],
    "stateful": [GRU(I, H, stateful=True)],
    "no weights": [ops.relu],
    "float32 and float64": [GRU(I, H), Linear(H, 1, dtype="float64")],
    "differ in time_major": [GRU(I, H, return_sequences=True), GRU(H, H, time_major=True)],
    "Embedding that isn't first": [Linear(I, H), Embedding(3, 3)],
    "return_state before": [GRU(I, H, return_state=True), Linear(H, 1)],
    "merge_mode=None before": [GRU(I, H, bidirectional=True, merge_mode=None), Linear(H, 1)],
    "GRU where there is no time axis": [GRU(I, H), GRU(H, H)],
    "last_step where there is no time axis": [GRU(I, H), ops.last_step],
    "another axis order": [GRU(I, H, time_major=True, return_sequences=True), Sequential(ops.last_step)],
    "takes 7 features, but the layer before it gives 2": [GRU(I, H), Linear(7, 1)],
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_exported_is_named(message, tmp_path):
    with pytest.raises(ValueError, match=f"to_onnx: .*{message}"):
        to_onnx(Sequential(*REFUSED[message]), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
