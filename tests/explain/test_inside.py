"""The numbers on the wires inside a step, and the wires that each line lights."""

import numpy as np
import pytest

import minirnn as mr
from minirnn.explain.replay import Replay
from minirnn.ops import cells
from tests.cells import ALL, RICH, problem, results, run
from tests.explain.stepper_data import data_of, stops

ZOO = [mr.zoo.MinGRU(), mr.zoo.SLSTM(), mr.zoo.LayerNormLSTM(), mr.zoo.SelectiveSSM(2), mr.zoo.DeltaNet(2)]
CELLS = {**ALL, **RICH, **{type(cell).__name__: cell for cell in ZOO}}


@pytest.fixture(autouse=True)
def quick_layouts(monkeypatch):
    monkeypatch.setattr("minirnn.explain.layout.EFFORT", 0)


def traced(cell, dtype="float64", T=2, **flags):
    with mr.trace() as trace:
        results(cell, problem(cell, np.random.default_rng(0), T=T, dtype=dtype), return_sequences=True, **flags)
    return trace


class Shown:
    """What the stepper has put on the wires of step t, by the end."""

    def __init__(self, trace, t=0, **window):
        data = data_of(trace.stepper(**window))
        self.note, self.circuit = data["scans"][0]["inside"], Replay(trace.sequences[0], t).circuit
        self.stops = [stop for stop in stops(None, data) if stop["t"] == t]
        self.values, self.gradients = {}, {}
        for stop in self.stops:
            numbers = self.values if stop["direction"] == "forward" else self.gradients
            numbers |= {self.circuit.parts[k]: np.array(table) for k, table in stop["wires"].items()}

    def named(self, name):
        return [part for part in self.circuit.parts if part.name == name and part.kind != "output"]

    def lit(self, source):
        """The names of the wires that a line lights."""
        (stop,) = [stop for stop in self.stops if stop["source"].startswith(source)]
        return {self.circuit.links()[k][0].name for k in stop["lit"]} - {""}


def assert_shows(table, expected):
    np.testing.assert_allclose(table, expected.reshape(3, -1)[:, : table.shape[1]], rtol=1e-3, atol=1e-12)


@pytest.mark.parametrize("name", CELLS)
def test_the_wires_agree_with_the_cells_own_hand_derived_backward(name):
    cell = CELLS[name]
    trace = traced(cell, recurrent_dropout_mask=np.linspace(0, 2, 15).reshape(3, 5) if name == "gru" else None)
    shown, names, compared = Shown(trace), trace.scans[0].names, 0
    other_meanings = {cell.output_name or "h"}  # the trace's dh is only what arrived
    if name == "LayerNormLSTM":  # its p_i has been normalised, and its dp_i goes with the value before that
        other_meanings |= {f"{product}_{gate}" for product in "pq" for gate in cell.gates}
    assert shown.note == ""
    assert set(shown.values) == {part for part in shown.circuit.parts if part.kind != "join"}
    for wire in {part.name for part in shown.circuit.parts}:
        parts = shown.named(wire)
        if len(parts) == 1 and wire in names and parts[0].value.shape[0] == 3:
            assert_shows(shown.values[parts[0]], trace[wire, 0])
            if f"d{wire}" in names and wire not in other_meanings:
                assert_shows(shown.gradients[parts[0]], trace[f"d{wire}", 0])
                compared += 1
    assert compared >= 2


@pytest.mark.parametrize("name", ["lstm with everything", "SLSTM", "LayerNormLSTM", "DeltaNet"])
def test_round_off_and_masks_raise_no_doubt(name):
    assert Shown(traced(CELLS[name], "float32", lengths=[2, 1, 0])).note == ""


def test_wires_with_no_name_have_their_gradients_too():
    trace = traced(cells.GRU())
    shown, (dh, z, n, h_prev) = Shown(trace), (trace[name, 0] for name in ("dh", "z", "n", "h_prev"))
    (one_minus_z,) = [part for part in shown.circuit.parts if part.label == "subtract"]
    assert_shows(shown.values[one_minus_z], 1 - z)
    assert_shows(shown.gradients[one_minus_z], dh * n)
    (kept,) = [part for part in shown.circuit.users(shown.named("h_prev")[0]) if part.label == "multiply"]
    assert_shows(shown.values[kept], z * h_prev)
    assert_shows(shown.gradients[kept], dh)


def test_each_line_lights_its_own_path():
    lstm, gru = Shown(traced(cells.LSTM())), Shown(traced(cells.GRU()))
    assert lstm.lit("c = ") == {"f", "c_prev", "i", "g", "c"}
    assert lstm.lit("dc = ") == {"c", "tanh_c", "h"}
    assert lstm.lit("dc_prev = ") == {"c_prev"} and lstm.lit("da_f = ") == {"a_f"}
    assert lstm.lit("dh_prev = ") == {"h_prev"}
    assert gru.lit("p_z, ") == {"x"} and gru.lit("q_z, ") == {"h_prev"}


class Wrong(cells.RNN):
    """It leaves out tanh's slope, at the steps from `first` on."""

    def __init__(self, first):
        super().__init__()
        self.first, self.count = first, 0

    def forward(self, step, h_prev):
        a = step.affine(h_prev)
        half = a / 2
        h = np.tanh(half + half)
        self.count += 1
        step.save(h=h, is_wrong=self.count > self.first)
        return h

    def backward(self, step, dh):
        h, is_wrong = step.load("h", "is_wrong")
        da = dh if is_wrong else dh * (1 - h * h)
        dh_prev = step.affine_backward(h=da)
        return dh_prev


@pytest.mark.parametrize("first", [0, 2])
def test_a_wrong_backward_shows_only_its_own_values_even_if_it_went_wrong_beyond_the_window(first):
    trace = traced(Wrong(first), T=3)
    shown = Shown(trace, start=0, steps=1)
    assert "At step 2" in shown.note and "disagree on dh_prev" in shown.note
    assert {part.name for part in shown.gradients} == {"h", "a", "h_prev"}
    assert_shows(shown.gradients[shown.named("a")[0]], trace["da", 0])
    assert "half" in {part.name for part in Shown(traced(Wrong(3), T=3), start=0, steps=1).gradients}


class OwnNames(mr.Cell):
    """It calls h_prev something else, and leaves out tanh's slope."""

    gates = ("g",)

    def forward(self, step, old):
        a = step.affine(old)
        return np.tanh(a)

    def backward(self, step, dh):
        da = dh
        dold = step.affine_backward(g=da)
        return dold


def test_a_wrong_backward_reaches_a_state_by_the_name_that_forward_gives_it():
    trace = traced(OwnNames())
    shown = Shown(trace)
    assert "disagree" in shown.note and shown.lit("dold = ") == {"h_prev"}
    assert_shows(shown.gradients[shown.named("h_prev")[0]], trace["dold", 0])


class Scaled(mr.Cell):
    """It doubles the gradient of the weight called `wrong`."""

    gates, vectors, matrices = ("g",), ("gain",), ("mix",)

    def __init__(self, wrong):
        self.wrong = wrong

    def forward(self, step, h_prev):
        a = step.affine(h_prev)
        step.save(a=a)
        return a * step.vector("gain") + a @ step.matrix("mix")

    def backward(self, step, dh):
        a = step.load("a")
        step.vector_backward(gain=dh * a * (2 if self.wrong == "gain" else 1))
        step.matrix_backward(mix=a.T @ dh * (2 if self.wrong == "mix" else 1))
        return step.affine_backward(g=dh * step.vector("gain") + dh @ step.matrix("mix").T)


@pytest.mark.parametrize("weight", ["gain", "mix"])
def test_a_mistake_in_only_a_weights_gradient_is_not_hidden_by_autodiffs(weight):
    shown = Shown(traced(Scaled(weight)))
    assert f"disagree on d{weight}." in shown.note and shown.named(weight)[0] not in shown.gradients
    assert Shown(traced(Scaled(None), "float32", lengths=[2, 1, 0])).note == ""


class SharedSlope(mr.Cell):
    """Its dp serves as dq too."""

    gates, has_u = ("g",), False

    def forward(self, step, h_prev):
        p, q = step.input(), h_prev / 2
        g = np.tanh(p + q)
        step.save(g=g, h_prev=h_prev)
        return g * h_prev

    def backward(self, step, dh):
        g, h_prev = step.load("g", "h_prev")
        dp = dh * h_prev * (1 - g * g)
        step.input_backward(g=dp)
        dh_prev = dh * g + dp / 2
        return dh_prev


def test_a_line_that_reads_one_terms_gradient_is_lit_only_as_far_as_the_sum():
    shown = Shown(traced(SharedSlope()))
    assert shown.note == "" and shown.lit("dp = ") == {"p", "g"}
    assert shown.lit("dh_prev = ") == {"h_prev", "q"}


class Exotic(mr.Cell):
    gates = ("g",)

    def forward(self, step, h_prev):
        a = step.affine(h_prev)
        step.save(a=a)
        return np.arcsinh(a)

    def backward(self, step, dh):
        da = dh / np.hypot(1, step.load("a"))
        return step.affine_backward(g=da)


def test_a_function_that_autodiff_lacks_is_drawn_with_the_cells_own_gradients():
    trace = traced(Exotic())
    shown = Shown(trace)
    assert "Autodiff can't follow" in shown.note
    assert_shows(shown.gradients[shown.named("a")[0]], trace["da", 0])


class Sliced(mr.Cell):
    """One wide gate, written into a blank array, with σ spelled out and a sum in place."""

    gates = ("a",)

    def gate_widths(self, H):
        return {"a": 2 * H}

    def forward(self, step, h_prev):
        H, a = h_prev.shape[1], step.affine(h_prev)
        both = np.zeros(a.shape)
        both[:, :H] = 1 / (1 + np.exp(-a[:, :H]))
        both[:, H:] = np.tanh(a[:, H:])
        z, g = np.split(both, 2, axis=1)
        h = z * g
        h += h_prev
        step.save(z=z, g=g)
        return h

    def backward(self, step, dh):
        z, g = step.load("z", "g")
        return dh + step.affine_backward(a=np.hstack([dh * g * z * (1 - z), dh * z * (1 - g * g)]))


def test_slices_and_writes_are_followed():
    trace = traced(Sliced())
    shown = Shown(trace)
    assert shown.note == "" and [part.label for part in shown.circuit.parts].count("sigmoid") == 1
    assert_shows(shown.gradients[shown.named("z")[0]], trace["dh", 0] * trace["g", 0])


class Unruly(mr.Cell):
    gates = ("g",)

    def __init__(self, change):
        self.change = change

    def forward(self, step, h_prev):
        print("running")
        return self.change(step.affine(h_prev))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda a: np.array(a), "plain array or number, or writes it into one, at test_inside.py, line"),
        (lambda a: np.ones(a.shape), "depends on neither the input nor the states"),
        (lambda a: a * float(a.max()), "plain array or number"),
        (lambda a: a + np.random.default_rng().normal(size=a.shape), "another h when it was run again"),
    ],
)
def test_a_cell_that_cannot_be_drawn_gets_the_stepper_and_a_reason(change, reason, capsys):
    with mr.trace() as trace:
        run(Unruly(change), problem(Unruly(change), np.random.default_rng(0)))
    capsys.readouterr()
    data = data_of(trace)
    assert reason in data["scans"][0]["inside"] and not data["pictures"] and len(stops(None, data)) == 4
    assert capsys.readouterr().out == ""


def test_steps_that_take_different_branches_have_different_pictures():
    cell = Unruly(lambda a: np.tanh(a) if a.sum() > 0 else np.sin(a))
    with mr.trace() as trace:
        mr.ops.scan(cell, np.array([[[1.0], [-1.0], [1.0]]]), None, [[1.0]], [[0.0]], None)
    data = data_of(trace)
    drawn = [data["pictures"][step["picture"]]["svg"] for step in data["scans"][0]["steps"]]
    assert [">sin<" in svg for svg in drawn] == [False, True, False]


def test_showing_a_trace_adds_nothing_to_another_and_works_without_gradients():
    trace = traced(cells.LSTM())
    with mr.trace() as outer, mr.no_grad():
        shown = Shown(trace)
    assert not outer.ops and shown.note == "" and len(shown.gradients) > 10


def test_a_trace_still_shows_after_its_backward_raised():
    class Unfinished(cells.RNN):
        def backward(self, step, dh):
            raise NotImplementedError

    with mr.trace() as trace, pytest.raises(NotImplementedError):
        results(Unfinished(), problem(Unfinished(), np.random.default_rng(0)))
    shown = Shown(trace, t=3)
    assert shown.values and not shown.gradients and shown.note == ""


def test_a_full_window_of_an_lstm_is_small():
    with mr.trace() as trace:
        mr.layers.LSTM(4, 8)(np.random.default_rng(0).normal(size=(4, 12, 4))).sum().backward()
    assert len(trace._repr_html_()) < 130_000
