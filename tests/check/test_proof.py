import inspect
import itertools
import math
import sys

import numpy as np
import pytest
import sympy

import minirnn as mr
from minirnn.check.symbols import sigma
from minirnn.ops import cells
from tests.cells import Leaky, Odd, Zoneout
from tests.fuse.test_agreement import ELEMENTWISE, BooleanZoneout, Minimal

VARIANTS = [
    *[cells.LSTM(*options) for options in itertools.product([False, True], [0, 0.7], [None, 2.5])],
    *[cells.RNN("tanh"), cells.RNN("relu"), cells.GRU(), cells.ResetBeforeGRU()],
]


def test_the_rule_for_the_sigmoid_follows_from_its_definition():
    a = sympy.Symbol("a")
    assert sympy.simplify(sigma(a).diff(a).rewrite(sympy.exp) - (1 / (1 + sympy.exp(-a))).diff(a)) == 0


@pytest.mark.parametrize("cell", [*VARIANTS, Leaky, Odd()], ids=lambda cell: getattr(cell, "__name__", repr(cell)))
def test_every_cell_is_proved(cell):
    proof = mr.prove(cell)
    assert proof.ok and "Proved" in str(proof) and r"\begin{aligned}" in proof._repr_markdown_()
    assert len(proof.claims) >= len(cell.gates) + len(cell.states) + len(cell.vectors)


def planted(kind, right, wrong, *options):
    source, namespace = inspect.getsource(kind), dict(vars(cells))
    assert source.count(right) == 1
    exec(source.replace(right, wrong), namespace)
    return namespace[kind.__name__](*options)


@pytest.mark.parametrize(
    ("cell", "refuted"),
    [
        (planted(cells.LSTM, "dc_prev = dc * f", "dc_prev = dc"), {"dc_prev"}),
        (planted(cells.LSTM, "df = dc * c_prev", "df = dc * c"), {"dp_f", "dq_f"}),
        (planted(cells.LSTM, "v_o=da_o * c", "v_o=da_o * c_prev", True), {"dv_o"}),
        (planted(cells.LSTM, "da_o = do * o * (1 - o)", "da_o = do * o * (1.000001 - o)"), {"dp_o", "dq_o"}),
        (
            planted(cells.LSTM, "np.abs(c) < self.cell_clip", "c < self.cell_clip", False, 0, 1),
            {"dp_i", "dp_f", "dp_g", "dq_i", "dq_f", "dq_g", "dc_prev"},
        ),
        (planted(cells.RNN, "h > 0", "h >= 0", "relu"), {"dp_h", "dq_h"}),
        (planted(cells.GRU, "n=dq_n", "n=da_n"), {"dq_n"}),
        (planted(cells.ResetBeforeGRU, "+ drh * r ", ""), {"dh_prev"}),
    ],
)
def test_planted_errors_are_refuted(cell, refuted):
    proof = mr.prove(cell)
    assert not proof.ok and "Refuted" in str(proof)
    assert {claim.name for claim in proof.claims if claim.refuted} == refuted


def test_the_missing_term_is_shown():
    proof = mr.prove(planted(cells.GRU, "dh_prev = dh * z + ", "dh_prev = "))
    assert [str(claim.missing) for claim in proof.claims if not claim.proved] == ["dh*z"]
    assert "missing = dh*z" in str(proof)


def test_a_backward_in_another_form_is_still_proved():
    assert mr.prove(planted(cells.RNN, "(1 - h * h)", "(1 - h) * (1 + h)")).ok

    class ByExponentials(mr.Cell):
        gates = ("g",)

        def forward(self, step, h):
            step.save(a=step.affine(h))
            return mr.sigmoid(step.load("a"))

        def backward(self, step, dh):
            e = np.exp(-step.load("a"))
            return step.affine_backward(g=dh * e / (1 + e) ** 2)

    assert mr.prove(ByExponentials).ok


def test_what_cannot_be_followed_says_so():
    with pytest.raises(TypeError, match=r"can't be proved: it calls np\.arctan"):
        mr.prove(planted(cells.GRU, "np.tanh", "np.arctan"))
    with pytest.raises(TypeError, match=r"mr\.Cell"):
        mr.prove(mr.layers.LSTM(1, 1))


def pointwise(function, slope):
    class Pointwise(mr.Cell):
        gates = ("g",)

        def forward(self, step, h):
            a = step.affine(h)
            y = function(a)
            step.save(a=a, y=y)
            return y

        def backward(self, step, dh):
            return step.affine_backward(g=dh * slope(*step.load("a", "y")))

    return Pointwise


SCALE, ALPHA, ROOT2, C = 1.0507009873554805, 1.6732632423543772, math.sqrt(2), math.sqrt(2 / math.pi)


def softplus(a):
    return np.log1p(np.exp(a))


def relu(a):
    return np.maximum(a, 0)


def selu(a):
    return SCALE * np.where(a > 0, a, ALPHA * (np.exp(a) - 1))


def gelu(a):
    return 0.5 * a * (1 + np.tanh(C * (a + 0.044715 * a**3)))


def gelu_slope(a, y, three=3):
    t = np.tanh(C * a + C * 0.044715 * a**3)
    return 0.5 * (1 + t) + 0.5 * a * (1 - t**2) * (C + three * 0.044715 * C * a**2)


def mish(a):
    return a * np.tanh(softplus(a))


def hard_sigmoid(a):
    return np.clip(a / 6 + 0.5, 0, 1)


RIGHT = {
    "2**a": (lambda a: 2**a, lambda a, y: np.log(2) * y),
    "over root 2": (lambda a: a * a / ROOT2, lambda a, y: ROOT2 * a),
    "selu": (selu, lambda a, y: np.where(a > 0, SCALE, SCALE * ALPHA * np.exp(a))),
    "selu from y": (selu, lambda a, y: np.where(y > 0, SCALE, y + SCALE * ALPHA)),
    "gelu": (gelu, gelu_slope),
    "mish": (mish, lambda a, y: np.tanh(softplus(a)) + a * mr.sigmoid(a) * (1 - np.tanh(softplus(a)) ** 2)),
    "hard sigmoid": (hard_sigmoid, lambda a, y: (abs(a) < 3) / 6),
    "hard sigmoid from y": (hard_sigmoid, lambda a, y: ((y > 0) & (y < 1)) * (1 / 6)),
    "hard tanh by a square": (lambda a: np.clip(a, -ROOT2, ROOT2), lambda a, y: a * a < 2),
    "softsign": (lambda a: a / (1 + abs(a)), lambda a, y: (1 - abs(y)) ** 2),
    "softplus from y": (softplus, lambda a, y: 1 - np.exp(-y)),
    "stable softplus": (lambda a: relu(a) + softplus(-abs(a)), lambda a, y: mr.sigmoid(a)),
    "quick gelu": (
        lambda a: a * mr.sigmoid(1.702 * a),
        lambda a, y: 1.702 * y + (1 - 1.702 * y) / (1 + np.exp(-1.702 * a)),
    ),
    "abs by a root": (lambda a: np.sqrt(a * a), lambda a, y: np.sign(a)),
    "signed root": (lambda a: np.sign(a) * np.sqrt(abs(a)), lambda a, y: 0.5 / abs(y)),
    "power of pi": (lambda a: abs(a) ** math.pi, lambda a, y: math.pi * np.sign(a) * abs(a) ** (math.pi - 1)),
    "snake": (lambda a: a + np.sin(a) ** 2, lambda a, y: 1 + np.sin(2 * a)),
    "asinh": (lambda a: np.log(a + np.sqrt(a * a + 1)), lambda a, y: (a * a + 1) ** -0.5),
    "log": (np.log, lambda a, y: 1 / a),
    "tanh by cosh": (np.tanh, lambda a, y: 4 / (np.exp(a) + np.exp(-a)) ** 2),
    "tower": (lambda a: np.exp(np.exp(np.exp(a))), lambda a, y: y * np.exp(a + np.exp(a))),
    "open clip": (lambda a: np.clip(a, 0, np.inf), lambda a, y: y != 0),
}
WRONG = {
    "a tie everywhere": (relu, lambda a, y: np.where(np.sqrt(a * a) == abs(a), 1.0, a > 0)),
    "2**a": (lambda a: 2**a, lambda a, y: 0.693 * y),
    "selu": (selu, lambda a, y: np.where(a > 0, SCALE, ALPHA * np.exp(a))),
    "gelu": (gelu, lambda a, y: gelu_slope(a, y, three=2)),
    "mish": (mish, lambda a, y: np.tanh(softplus(a)) + a * (1 - np.tanh(softplus(a)) ** 2)),
    "hard sigmoid": (hard_sigmoid, lambda a, y: (abs(a) < 2.999) / 6),
    "softsign": (lambda a: a / (1 + abs(a)), lambda a, y: (1 + a) ** -2),
    "far away": (lambda a: np.minimum(a, 1e4), lambda a, y: 1),
    "tiny": (lambda a: 1e-20 * a * a, lambda a, y: 1e-20 * a),
    "NaN below 0": (lambda a: a * a / 2, lambda a, y: np.exp(np.log(a))),
    "0 / 0": (relu, lambda a, y: y / y),
    "tower": (lambda a: np.exp(np.exp(np.exp(a))), lambda a, y: y),
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_activations_are_proved(name):
    function, slope = RIGHT[name]
    a = np.array([0.3, 0.9])
    assert np.allclose(slope(a, function(a)), (function(a + 1e-6) - function(a - 1e-6)) / 2e-6)
    proof = mr.prove(pointwise(function, slope))
    assert proof.ok, proof
    assert "Proved" in proof._repr_markdown_()


@pytest.mark.parametrize("name", WRONG)
def test_wrong_activations_are_refuted_by_numbers_that_numpy_confirms(name):
    function, slope = WRONG[name]
    proof = mr.prove(pointwise(function, slope))
    assert "Refuted" in str(proof) and "missing" in proof._repr_markdown_()
    witness = proof.claims[0].witness
    a = np.float64(witness["p_g"] + witness["q_g"])
    with np.errstate(invalid="ignore"):
        given = slope(a, function(a))
    assert not np.isclose(given, (function(a + 1e-6) - function(a - 1e-6)) / 2e-6, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    "tie", [lambda a: np.sqrt(a * a + 2 * a + 1) == a + 1, lambda a: np.sin(a) ** 2 + np.cos(a) ** 2 == 1]
)
def test_a_tie_over_a_whole_region_is_not_left_out(tie):
    assert not mr.prove(pointwise(lambda a: a, lambda a, y: np.where(tie(a), 5.0, 1.0))).ok


@pytest.mark.parametrize("root", [1.414213562, float(np.float32(ROOT2))])
def test_a_constant_with_fewer_digits_is_neither_proved_nor_refuted(root):
    assert str(mr.prove(pointwise(lambda a: a * a / ROOT2, lambda a, y: root * a))).startswith("Undecided")


def test_terms_that_cancel_are_not_shown():
    class Softplus(mr.Cell):
        gates = ("z", "g")

        def forward(self, step, h_prev):
            a_z, a_g = step.affine(h_prev)
            z, g = mr.sigmoid(a_z), softplus(a_g)
            step.save(z=z, g=g, a_g=a_g, h_prev=h_prev)
            return z * h_prev + (1 - z) * g + a_g

        def backward(self, step, dh):
            z, g, a_g, h_prev = step.load("z", "g", "a_g", "h_prev")
            da_z = dh * (h_prev - g) * z * (1 - z)
            return dh * z + step.affine_backward(z=da_z, g=dh * (1 - z) * mr.sigmoid(a_g))

    assert {str(claim.missing) for claim in mr.prove(Softplus).claims if not claim.proved} == {"dh"}
    halved = mr.prove(pointwise(lambda a: 2 * softplus(a), lambda a, y: mr.sigmoid(a)))
    assert str(halved.claims[0].missing) == "dh*sigma(a)"
    rounding = mr.prove(pointwise(lambda a: a * a / ROOT2 + a, lambda a, y: ROOT2 * a))
    assert str(rounding.claims[0].missing) == "dh"


def test_one_endless_step_of_algebra_is_stopped():
    def slope(a, y):
        return 300 * y * (1 + np.cos(a)) / (a + np.sin(a) + 1)

    proof = mr.prove(pointwise(lambda a: (a + np.sin(a) + 1) ** 300, slope), time_limit=0.3)
    assert str(proof).startswith("Undecided") and "time_limit" in str(proof)


def test_an_endless_proof_is_undecided_and_the_debugger_gets_its_hook_back():
    def many_cases(a):
        return sum(abs(np.sin(k * a)) for k in range(1, 30))

    def slope(a, y):
        return sum(k * np.sign(np.sin(k * a)) * np.cos(k * a) for k in range(1, 30))

    def debugger(frame, event, arg):
        return None

    before = sys.gettrace()
    sys.settrace(debugger)
    try:
        proof = mr.prove(pointwise(many_cases, slope), time_limit=0.3)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)
    assert not any(claim.proved or claim.refuted for claim in proof.claims)
    assert "within time_limit=0.3 seconds" in str(proof)
    with pytest.raises(ValueError, match="above 0"):
        mr.prove(Leaky, time_limit=0)


@pytest.mark.parametrize("cell", ELEMENTWISE, ids=repr)
def test_elementwise_cells_of_every_kind_are_proved(cell):
    proof = mr.prove(cell)
    assert proof.ok, proof
    text = " ".join(str(proof).split())
    assert ("in training and in evaluation" in text) == isinstance(cell, Zoneout | BooleanZoneout)


def test_a_slip_with_an_output_or_a_drawn_value_is_refuted():
    class IgnoresItsOutput(Minimal):
        def backward(self, step, dh, dy):
            return super().backward(step, dh, 0 * dy)

    class WrongWhereNotKept(BooleanZoneout):
        def backward(self, step, dh):
            return super().backward(step, np.where(step.load("keep"), dh, 2 * dh) if step.training else dh)

    class WrongInEvaluation(Zoneout):
        def backward(self, step, dh):
            return super().backward(step, dh if step.training else 2 * dh)

    assert str(mr.prove(IgnoresItsOutput)).startswith("Refuted")
    for cell, mode in (WrongWhereNotKept, "in training."), (WrongInEvaluation, "in evaluation."):
        text = " ".join(str(mr.prove(cell)).split())
        assert text.startswith("Refuted") and mode in text


def test_a_drawn_zero_is_not_passed_over_as_a_tie():
    class WrongAtZero(Zoneout):
        def backward(self, step, dh):
            return super().backward(step, np.where(step.drawn("keep"), dh, 0))

    with pytest.raises(TypeError, match="Draw booleans"):
        mr.prove(WrongAtZero)
