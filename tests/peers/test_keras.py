"""Every cell and flag against Keras on TensorFlow, in float64: outputs and all gradients.

Keras has no peepholes or cell clip. tests/core/test_recurrent.py holds those to a plain reference.
"""

import contextlib
import itertools
import os

import numpy as np
import pytest

import minirnn as mr
from tests.core.reference import MASK

os.environ["KERAS_BACKEND"] = "tensorflow"
import keras
import tensorflow as tf
import tf_keras

# Keras 3 applies a mask, and warns that it won't pass it on to a next layer. There is none here.
pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")

B, T, I, H = 5, 4, 3, 2
CELLS = {
    "tanh": ("RNN", {}),
    "relu": ("RNN", {"activation": "relu"}),
    "gru": ("GRU", {"reset_after": True}),
    "reset-before": ("GRU", {"reset_after": False}),
    "lstm": ("LSTM", {}),
}
PATHS = {"plain": contextlib.nullcontext, "fused": mr.fused}


def their_layer(library, cell, **flags):
    kind, options = CELLS[cell]
    return getattr(library.layers, kind.replace("RNN", "SimpleRNN"))(H, dtype="float64", **options, **flags)


def run_theirs(layer, x, state, mask, rng):
    """Give `layer` random weights. Return them, random upstream gradients, and its outputs and gradients."""
    inputs = [tf.constant(array) for array in (x, *state)]
    arguments = {"initial_state": inputs[1:], "mask": None if mask is None else tf.constant(mask)}
    layer(inputs[0], **arguments)
    weights = [rng.standard_normal(w.shape) for w in layer.get_weights()]
    layer.set_weights(weights)
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = list(layer(inputs[0], **arguments))
        upstream = [rng.standard_normal(y.shape) for y in outputs]
        loss = sum(tf.reduce_sum(y * dy) for y, dy in zip(outputs, upstream, strict=True))
    gradients = tape.gradient(loss, inputs + layer.trainable_weights)
    return weights, upstream, [tf.convert_to_tensor(t).numpy() for t in outputs + gradients]


def assert_agree(outputs, inputs, upstream, expected, label):
    for ours, theirs in zip([*outputs, *mr.grad(outputs, inputs, upstream)], expected, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs, rtol=0, atol=1e-9, strict=True, err_msg=label)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_ops(library, cell, masked):
    kind, options = CELLS[cell]
    names = ["go_backwards", "return_sequences", "zero_output_for_mask"]
    if library is tf_keras:
        names.append("time_major")
    rng = np.random.default_rng(0)
    for values in itertools.product([False, True], repeat=len(names)):
        flags = dict(zip(names, values, strict=True))
        x, state = rng.standard_normal((B, T, I)), rng.standard_normal((2 if kind == "LSTM" else 1, B, H))
        x, mask = (x.swapaxes(0, 1), MASK.T) if flags.get("time_major") else (x, MASK)
        mask = mask if masked else None
        layer = their_layer(library, cell, return_state=True, **flags)
        weights, upstream, expected = run_theirs(layer, x, state, mask, rng)

        for name, path in PATHS.items():
            inputs = [mr.Tensor(array, True) for array in (x, *state, *weights)]
            with path():
                outputs = getattr(mr.ops, kind.lower())(*inputs, mask=mask, **options, **flags)
            assert_agree(outputs, inputs, upstream, expected, f"{name} {flags}")


def test_forget_bias_is_a_shift_of_keras_forget_block():
    rng = np.random.default_rng(0)
    x, state = rng.standard_normal((B, T, I)), rng.standard_normal((2, B, H))
    (w, u, b), upstream, expected = run_theirs(their_layer(keras, "lstm", return_state=True), x, state, MASK, rng)
    for name, path in PATHS.items():
        inputs = [mr.Tensor(array, True) for array in (x, *state, w, u, b - np.repeat([0, 0.7, 0, 0], H))]
        with path():
            outputs = mr.ops.lstm(*inputs, forget_bias=0.7, mask=MASK)
        assert_agree(outputs, inputs, upstream, expected, name)


@pytest.mark.parametrize("merge_mode", ["concat", "sum", "mul", "ave", None])
@pytest.mark.parametrize("cell", CELLS)
def test_bidirectional_layers(cell, merge_mode):
    kind, options = CELLS[cell]
    rng = np.random.default_rng(0)
    for sequences in (False, True):
        flags = {"return_sequences": sequences, "return_state": True}
        x, state = rng.standard_normal((B, T, I)), rng.standard_normal((4 if kind == "LSTM" else 2, B, H))
        theirs = keras.layers.Bidirectional(their_layer(keras, cell, **flags), merge_mode, dtype="float64")
        weights, upstream, expected = run_theirs(theirs, x, state, MASK, rng)

        ours = getattr(mr.layers, kind)(
            I, H, bidirectional=True, merge_mode=merge_mode, dtype="float64", **options, **flags
        )
        ours.load_state_dict(dict(zip(ours.state_dict(), weights, strict=True)))
        for name, path in PATHS.items():
            inputs = [mr.Tensor(array, True) for array in (x, *state)]
            with path():
                y, final = ours(inputs[0], inputs[1:], mask=MASK)
            outputs = [*(y if merge_mode is None else [y]), *final]
            assert_agree(outputs, inputs + ours.parameters(), upstream, expected, f"{name} {flags}")
