"""Which steps the stepper takes as one sequence, and which of them it shows."""

import numpy as np
import pytest

import minirnn as mr
from minirnn import explain
from tests.cells import ALL, RICH
from tests.explain.stepper_data import data_of

X = np.random.default_rng(0).normal(size=(2, 6, 2))


def decoded(layer, loss=lambda ys, states: sum(y.sum() for y in ys), hand_on=lambda t, state: state):
    with mr.trace() as trace:
        ys, states = [], [None]
        for t in range(6):
            y, state = layer(X[:, t], hand_on(t, states[-1]))
            ys.append(y)
            states.append(state)
        loss(ys, states[1:]).backward()
    return trace


@pytest.mark.parametrize("steps", [6, 4], ids=["every step", "the last two unused"])
@pytest.mark.parametrize("cell", [ALL["lstm"], ALL["gru"], RICH["matrix state"], RICH["projected"]], ids=repr)
def test_six_calls_of_a_cell_give_the_trace_of_one_scan(cell, steps):
    layer = mr.layers.Recurrent(cell, 2, 4, return_sequences=True, dtype=float)
    with mr.trace() as whole:
        (layer(X)[:, :steps] ** 2).sum().backward()
    calls = decoded(layer.cells[0], lambda ys, _: sum((y**2).sum() for y in ys[:steps]))

    assert len(calls.scans) == 6 and set(calls.sequences[0].names) == set(whole.scans[0].names)
    for name in whole.scans[0].names:
        np.testing.assert_allclose(calls[name], whole[name], rtol=0, atol=1e-12, err_msg=name)
    for weight in ("w", "b", *cell.matrices):
        np.testing.assert_allclose(calls.sequences[0].shares(weight), whole.scans[0].shares(weight), atol=1e-12)
    (shown,) = data_of(calls)["scans"]
    assert [step["positions"][0] for step in shown["steps"]] == list(range(6)) and shown["inside"] == ""


def test_the_gradients_norms_run_through_all_six():
    trace = decoded(mr.layers.LSTMCell(2, 3))
    hidden, _ = explain.plot_gradient_norms(trace).axes[0].lines
    expected = [np.linalg.norm(call["dh_prev", 0]) for call in reversed(trace.scans)]
    np.testing.assert_allclose(hidden.get_ydata(), expected, rtol=1e-6)


def test_a_state_that_the_loop_also_reads_has_a_gradient_from_outside():
    trace = decoded(mr.layers.LSTMCell(2, 3, dtype=float), lambda ys, states: ys[-1].sum() + 3 * states[2][1].sum())
    np.testing.assert_allclose(trace["dc_output"][:, 0, 0], [0, 0, 3, 0, 0, 0], atol=1e-12)
    np.testing.assert_array_equal(trace["dc_next"][:-1], trace["dc_prev"][1:])


def test_a_detached_state_or_another_cell_starts_another_sequence():
    first, second = mr.layers.GRUCell(2, 3), mr.layers.GRUCell(3, 3)
    trace = decoded(first, hand_on=lambda t, state: (state[0].detach(),) if t == 4 else state)
    assert [sequence.T for sequence in trace.sequences] == [4, 2]

    def stack(x, state):
        below, above = state or (None, None)
        y, below = first(x, below)
        y, above = second(y, above)
        return y, (below, above)

    trace = decoded(stack)
    assert [sequence.T for sequence in trace.sequences] == [6, 6]
    with pytest.raises(ValueError, match=r"2 sequences.*trace\.sequences\[k\]"):
        trace["h"]


@pytest.mark.parametrize(
    ("lengths", "go_backwards", "first"), [([20, 7, 3], False, 0), ([20, 7, 3], True, 8), ([20, 9, 20], False, 6)]
)
def test_the_default_window_has_some_of_each_row(lengths, go_backwards, first):
    with mr.trace() as trace:
        mr.layers.RNN(1, 1, go_backwards=go_backwards)(np.ones((3, 20, 1)), lengths=lengths)
    steps = data_of(trace)["scans"][0]["steps"]
    assert steps[0]["t"] == first and (np.sum([step["valid"] for step in steps], axis=0) >= 3).all()
