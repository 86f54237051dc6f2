"""Cells beyond the usual shape: other states, widths and weights, an output of their own, and random masks."""

import numpy as np
import pytest

import minirnn as mr
from tests.cells import RICH, Leaky, Memory, Zoneout, problem, results, run

HOLES = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [0, 0, 0, 0]], bool)
FLAGS = [{}, {"mask": HOLES, "go_backwards": True, "return_sequences": True}, {"mask": HOLES, "training": False}]


@pytest.mark.parametrize("flags", FLAGS, ids=["plain", "masked and reversed", "evaluation"])
@pytest.mark.parametrize("name", RICH)
def test_the_written_backward_agrees_with_autodiff(name, flags, device):
    t = problem(RICH[name], np.random.default_rng(0), device=device)
    for a, b in zip(results(RICH[name], t, **flags), results(RICH[name], t, unrolled=True, **flags), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", RICH)
def test_second_order_in_a_masked_stack_with_both_directions(name):
    options = {"num_layers": 2, "bidirectional": True, "return_sequences": True, "return_state": True}
    layer = mr.layers.Recurrent(RICH[name], 2, 4, dtype=float, **options)
    x = np.random.default_rng(0).normal(size=(3, 4, 2))
    mr.assert_gradients(layer, {"x": x, "mask": HOLES}, order=2, directions=2)


def test_a_matrix_state_matches_the_attention_that_it_stands_for():
    layer = mr.layers.Recurrent(Memory(), 3, 4, return_sequences=True, dtype=float)
    x = np.random.default_rng(0).normal(size=(1, 5, 3))
    q, k, v, a = np.split(x[0] @ layer.cells[0].w.numpy(), [2, 4, 8], axis=1)
    kept = np.cumprod(1 / (1 + np.exp(-a)), axis=0)
    expected = np.tril((q * kept) @ (k / kept).T) @ v + 0.1 * kept * q.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(layer(x).numpy()[0], expected, rtol=0, atol=1e-12)
    assert [name for name, _ in layer.named_parameters()] == ["cells.0.w", "cells.0.b"]


@pytest.mark.parametrize("name", RICH)
def test_single_steps_and_a_carried_state_give_the_whole_sequence(name):
    layer = mr.layers.Recurrent(RICH[name], 2, 4, return_sequences=True, stateful=True, dtype=float).eval()
    x, state = np.random.default_rng(0).normal(size=(3, 4, 2)), None
    halves = np.concatenate([layer(x[:, :1]).numpy(), layer(x[:, 1:]).numpy()], axis=1)
    for t in range(4):
        y, state = layer.cells[0](x[:, t], state)
        np.testing.assert_allclose(y.numpy(), halves[:, t], rtol=0, atol=1e-12)


def test_a_masked_step_repeats_a_separate_output():
    y = run(Memory(), problem(Memory(), np.random.default_rng(0)), mask=HOLES, return_sequences=True)[0].numpy()
    assert y[0, 0].all() and np.array_equal(y[0, 1], y[0, 0]) and not y[1, 0].any()


def test_the_output_can_be_another_state():
    class ShowsC(mr.ops.cells.LSTM):
        output_name = "c"

    y, _, c = run(ShowsC(), problem(ShowsC(), np.random.default_rng(0)))
    np.testing.assert_array_equal(y.numpy(), c.numpy())
    mr.assert_gradients(mr.layers.Recurrent(ShowsC(), 2, 3, return_sequences=True), [np.ones((2, 3, 2))])


def test_eval_reaches_the_cell():
    layer, x = mr.layers.Recurrent(Zoneout(), 2, 30, dtype=float), np.ones((2, 1, 2))
    g = np.tanh(x[:, 0] @ layer.cells[0].w.numpy())
    trained = layer(x).numpy()
    assert ((trained == 0) | np.isclose(trained, g)).all() and (trained == 0).any()
    assert not np.array_equal(trained, layer(x).numpy())
    np.testing.assert_allclose(layer.eval()(x).numpy(), 0.7 * g)


def test_a_cell_declares_its_biases_and_weights():
    class Mine(Leaky):
        has_second_bias = True

        def initial_weights(self, H, rng):
            return {"b_g": 1, "u_g": np.eye(H), "leak": rng.uniform(2, 3, H)}

    cell = mr.layers.RecurrentCell(Mine(), 2, 3)
    np.testing.assert_array_equal(cell.b.numpy(), [[1, 1, 1], [0, 0, 0]])
    np.testing.assert_array_equal(cell.u.numpy(), np.eye(3))
    assert (cell.vectors.numpy() >= 2).all()


def test_a_projection_sizes_the_weights_and_the_next_layer():
    layer = mr.layers.LSTM(
        3, 5, proj_size=2, num_layers=2, bidirectional=True, return_state=True, recurrent_dropout=0.5
    )
    y, (h, c, *_) = layer(np.ones((4, 6, 3)))
    top = layer.cells[-1]
    assert (y.shape, h.shape, c.shape) == ((4, 4), (4, 2), (4, 5))
    assert (top.w.shape, top.u.shape, top.matrices["projection"].shape) == ((4, 20), (2, 20), (5, 2))


def sums_nothing(self, step, dh, dc):
    step.matrix_backward(projection=dh)


DECLARED_WRONGLY = {
    "an unknown gate": (Memory, {"gate_widths": lambda self, H: {"z": 2}}, "no gate named 'z'"),
    "a width of nothing": (Memory, {"gate_widths": lambda self, H: {"q": 0}}, "whole number"),
    "an unknown state": (Memory, {"shapes": lambda self, H: {"M": (2, H)}}, "named 'M'"),
    "a shape that is no tuple": (Memory, {"shapes": lambda self, H: {"m": H}}, "tuple of sizes"),
    "an undeclared shape": (Memory, {"shapes": lambda self, H: {"m": (2, H), "y": (7,)}}, r"returned \(2, 3\)"),
    "an unknown initial state": (Memory, {"initial_state": lambda self, H: {"h": 1}}, "no state named 'h'"),
    "an initial state too large": (Memory, {"initial_state": lambda self, H: {"m": np.ones(9)}}, "doesn't fill"),
    "an unknown weight": (Memory, {"initial_weights": lambda self, H, rng: {"u_q": 1}}, "no weight named 'u_q'"),
    "no output returned": (Memory, {"forward": lambda self, step, m: m}, "and then the output"),
    "a product with no u": (Leaky, {"has_u": False}, "has no u"),
    "a draw with no time axis": (Zoneout, {"draw": lambda self, T, B, H, rng: {"keep": np.ones((B, H))}}, r"\(T, B\)"),
    "nothing drawn": (Zoneout, {"draw": lambda self, T, B, H, rng: {}}, "no drawn value named 'keep'"),
    "a matrix's gradient by rows": (lambda: RICH["projected"], {"backward": sums_nothing}, "dprojection has shape"),
}


@pytest.mark.parametrize("mistake", DECLARED_WRONGLY)
def test_a_wrong_declaration_is_named(mistake):
    make, members, message = DECLARED_WRONGLY[mistake]
    cell = object.__new__(type("Mine", (type(make()),), members))
    vars(cell).update(vars(make()))
    with pytest.raises(ValueError, match=message):
        mr.layers.Recurrent(cell, 2, 3)(np.ones((2, 4, 2))).sum().backward()
