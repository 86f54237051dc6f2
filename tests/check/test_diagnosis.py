"""The diagnoser's parts. test_diagnosis_accuracy.py holds it against ops that were written separately."""

import inspect
import itertools

import numpy as np
import pytest

import minirnn as mr
from minirnn.check.diagnosis import LIKE
from minirnn.check.small_problems import SequenceFlags, small_problems
from minirnn.check.wrong_backward import WrongBackward
from minirnn.exercises.catalogue import run_source
from tests.cells import ALL, Leaky
from tests.check.learner_ops import GateLSTM, ListLSTM


@pytest.mark.parametrize("like", LIKE)
def test_with_no_slip_the_wrong_backward_is_right(like):
    for flags in itertools.product([False, True], repeat=4):
        for problem in small_problems(LIKE[like](), SequenceFlags(*flags))[:-1]:
            for name, dx in WrongBackward(problem, {}).gradients().items():
                np.testing.assert_allclose(dx, problem.gradients[name], rtol=1e-9, atol=1e-18)


@pytest.mark.parametrize("name", ALL)
def test_a_right_cell_passes_without_like(name):
    report = mr.diagnose(ALL[name], masked=True, go_backwards=True)
    assert report.ok and report.mistake is None and report.hint is None


def test_an_unknown_cell_is_told_where_it_goes_wrong_and_no_name():
    class Mine(Leaky):
        def backward(self, step, dh):
            return 2 * super().backward(step, dh)

    report = mr.diagnose(Mine)
    assert not report and report.mistake is None
    assert "over one step, in dh0 (the right gradient times a constant factor, 2)" in report.evidence[0]


def test_a_crash_points_at_the_line():
    class Mine(mr.Op):
        def forward(self, x, h0, w, u, b):
            return x @ u

    report = mr.diagnose(Mine, like="rnn")
    assert not report.ok and report.mistake is None and "return x @ u" in str(report)
    with pytest.raises(TypeError, match="like= and masked="):
        mr.diagnose(Mine, like="rnn", masked=True)
    with pytest.raises(ValueError, match="like must be"):
        mr.diagnose(Mine, like="LSTM2")
    with pytest.raises(TypeError, match=r"mr\.Op or mr\.Cell"):
        mr.diagnose(print)


def test_another_gate_order_in_forward_is_spelled_out():
    class Mine(mr.ops.cells.LSTM):
        gates = ("i", "g", "o", "f")

        def forward(self, step, h, c):
            i, g, o, f = step.affine(h)
            c = mr.sigmoid(f) * c + mr.sigmoid(i) * np.tanh(g)
            return mr.sigmoid(o) * np.tanh(c), c

    report = mr.diagnose(Mine, like="lstm")
    assert report.mistake == "wrong-forward" and "as i, g, o, f" in report.evidence[1]


@pytest.mark.parametrize("power", [2, 1])
def test_a_cell_that_autodiff_cannot_follow_is_held_against_finite_differences(power):
    class Arctan(mr.Cell):
        gates, states = ("g",), ("y",)

        def forward(self, step, y_prev):
            a = step.affine(y_prev)
            step.save(a=a)
            return np.arctan(a)

        def backward(self, step, dy):
            return step.affine_backward(g=dy / (1 + np.abs(step.load("a")) ** power))

    found = mr.diagnose(Arctan, masked=True)
    assert found.ok == (power == 2) and ("first goes wrong over one step" in str(found)) == (power == 1)


def test_a_random_forward_is_called_that():
    class Noisy(mr.ops.cells.RNN):
        def forward(self, step, h_prev):
            return super().forward(step, h_prev) + np.random.default_rng().normal(size=h_prev.shape)

    found = mr.diagnose(Noisy)
    assert not found.ok and found.mistake is None and "random" in found.evidence[0]


def pointwise(function, slope):
    class Pointwise(mr.Cell):
        gates = ("g",)

        def forward(self, step, h_prev):
            a = step.affine(h_prev)
            step.save(a=a)
            return function(a)

        def backward(self, step, dh):
            return step.affine_backward(g=dh * slope(step.load("a")))

    return Pointwise


@pytest.mark.parametrize(
    ("function", "slope"), [(lambda a: a * a, lambda a: 2 * a), (lambda a: 5 * a**3, lambda a: 15 * a * a)]
)
def test_a_right_cell_whose_state_can_overflow_passes(function, slope):
    assert mr.diagnose(pointwise(function, slope), masked=True).ok
    wrong = mr.diagnose(pointwise(function, lambda a: a))
    assert not wrong.ok and wrong.mistake is None


def test_a_cell_that_is_undefined_on_random_inputs_is_not_called_a_wrong_forward():
    found = mr.diagnose(pointwise(np.sqrt, lambda a: 0.5 / np.sqrt(a)))
    assert not found.ok and found.mistake is None and "NaN" in found.evidence[0]


def edited(base, *edits):
    source = "from tests.check.learner_ops import *\n" + inspect.getsource(base)
    for edit in edits:
        old, new = edit.split(" => ")
        assert source.count(old) == 1
        source = source.replace(old, new)
    return getattr(run_source(source, "mine.py"), base.__name__)


OTHER_ORDER = ["ai, af, ag, ao = => ai, ag, af, ao =", "[di, df, dg, do] => [di, dg, df, do]"]
FORGET_BIAS = ["sigmoid(af) => sigmoid(af + 1)"]


@pytest.mark.parametrize("variant", [OTHER_ORDER, FORGET_BIAS])
def test_a_sound_variant_is_ok_unless_the_usual_cell_was_asked_for(variant):
    op = edited(ListLSTM, *variant)
    found = mr.diagnose(op, masked=True)
    assert found.ok and found.backward_ok and found.mistake is None and "not the usual LSTM" in str(found)
    asked = mr.diagnose(op, like="lstm", masked=True)
    assert not asked.ok and asked.backward_ok and asked.mistake == "wrong-forward"


@pytest.mark.parametrize("like", [None, "lstm"])
def test_a_variant_with_a_bug_is_handed_over(like):
    found = mr.diagnose(edited(ListLSTM, *OTHER_ORDER, "dc_t * g * i => dc_t * f * i"), like)
    assert not found.ok and found.backward_ok is False and found.mistake == ("wrong-forward" if like else None)
    assert "dc_t * f * i" in found.debug_report.findings[0].code and "dc_t * f * i" in str(found)


def test_a_variant_that_clips_is_not_ok():
    found = mr.diagnose(
        edited(ListLSTM, *FORGET_BIAS, "dh_t = dh + dy[:, t] => dh_t = np.clip(dh + dy[:, t], -99, 99)")
    )
    assert not found.ok and "not linear" in str(found)


def test_a_usual_step_in_a_faulty_loop_is_no_variant():
    found = mr.diagnose(edited(ListLSTM, "x[:, t] @ w => x[:, 0] @ w"))
    assert not found.ok and found.mistake == "wrong-forward"


def test_a_mistake_with_no_name_is_handed_over():
    found = mr.diagnose(edited(GateLSTM, "dc = dc + dh * o => dc = dc + dh * i"))
    assert found.mistake is None and found.backward_ok is False
    assert "dc = dc + dh * i" in found.debug_report.findings[0].code
