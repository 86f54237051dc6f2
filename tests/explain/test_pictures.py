"""Each picture shows the right numbers."""

import numpy as np
import pytest

import minirnn as mr
from minirnn import explain

X = np.random.default_rng(0).normal(size=(2, 6, 2))


@pytest.fixture
def traced():
    layer = mr.layers.LSTM(2, 3, go_backwards=True, dtype=float)
    h0, c0 = (mr.Tensor(np.ones((2, 3)), True) for _ in range(2))
    with mr.trace() as trace:
        layer(X, (h0, c0), lengths=[4, 6]).sum().backward()
    return trace, h0, c0


def texts(ax):
    return [text.get_text() for text in ax.texts if text.get_text()]


def test_gradient_norms_end_at_the_initial_states_gradients(traced):
    trace, h0, c0 = traced
    figure = explain.plot_gradient_norms({"$a_$": trace})
    hidden, cell = figure.axes[0].lines
    assert "hidden path" in hidden.get_label() and "cell path" in cell.get_label()
    ends = [hidden.get_ydata()[-1], cell.get_ydata()[-1]]
    np.testing.assert_allclose(ends, [np.linalg.norm(s.grad.numpy()) for s in (h0, c0)])
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_gates_are_labelled_by_input_position_and_blank_where_masked(traced):
    axes = explain.plot_gates(traced[0], labels="abcdef").axes
    assert "".join(label.get_text() for label in axes[3].get_xticklabels()) == "fedcba"
    image = axes[1].images[0].get_array()
    assert image.mask[:, :2].all()
    np.testing.assert_array_equal(image[:, 2:], traced[0]["f"][2:, 0].T)


def test_shares(traced):
    heights = [bar.get_height() for bar in explain.plot_shares(traced[0], "w").axes[0].patches]
    np.testing.assert_allclose(heights, np.linalg.norm(traced[0].scans[0].shares("w"), axis=(1, 2)))


def test_layout():
    given, read, outputs = explain.plot_layout([[1, 0, 1, 0]], go_backwards=True).axes
    assert (texts(given), texts(read)) == (["x0", "pad", "x2", "pad"], ["pad", "x2", "pad", "x0"])
    assert texts(outputs) == ["0", "y2", "y2", "y0"]


@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_truncation_on_a_sum_whose_gradient_is_known(reduction):
    w = mr.Tensor([[1.0]], True)

    def step(state, x):  # the state adds up its inputs, so a window of n steps has dw = 1 + 2 + ... + n
        y, h = mr.ops.rnn(x, state, w, [[1.0]], None, activation="relu", return_sequences=True)
        return getattr(y, reduction)(), h

    if reduction == "mean":
        with pytest.raises(ValueError, match="reduction='sum'"):
            explain.plot_truncation(step, [w], np.ones((1, 4, 1)))
    else:
        (line,) = explain.plot_truncation(step, [w], np.ones((1, 4, 1)), windows=[1, 2, 4]).axes[0].lines
        np.testing.assert_allclose(line.get_ydata(), [0.6, 0.4, 0])
    assert w.grad is None


def test_truncation_takes_the_states_that_truncated_bptt_takes():
    w = mr.Tensor([[1.0]], True)

    def nested(state, x):
        y, h = mr.ops.rnn(x, state and state[0][0], w, [[1.0]], None, activation="relu", return_sequences=True)
        return y.sum(), ((h,), None)

    for step, errors in ((nested, [0.6, 0.4, 0]), (lambda state, x: ((x * w).sum(), None), [0, 0, 0])):
        (line,) = explain.plot_truncation(step, [w], np.ones((1, 4, 1)), windows=[1, 2, 4]).axes[0].lines
        np.testing.assert_allclose(line.get_ydata(), errors)


def test_step_sizes():
    best = {line.get_label(): line.get_ydata().min() for line in explain.plot_step_sizes(mr.ops.tanh, X).axes[0].lines}
    assert best["central, float64"] < 1e-9 < best["central, float32"] < 1e-3


def test_the_graph_shows_values_and_gradients_and_changes_none():
    a = mr.Tensor(3.0, True, name="$a_$")
    figure = explain.graph(a * a + a)
    assert {"9", "12", "grad 7", "Multiply"} <= set(texts(figure.axes[0])) and a.grad is None
    assert figure._repr_png_().startswith(b"\x89PNG")
    for _ in range(100):
        a = a + 1
    assert explain.graph(a).axes[0].get_title() == "The last 60 of 100 ops"


@pytest.mark.parametrize("finish", [lambda y: y, lambda y: (y * y + y).sum()], ids=["values", "gradients"])
def test_no_edge_of_the_graph_crosses_a_box(finish):
    layer = mr.layers.LSTM(2, 3, go_backwards=True, return_sequences=True, dtype=float)
    (ax,) = explain.graph(finish(layer(mr.Tensor(X, True), lengths=[4, 6]))).axes
    edges = [(text.xyann, text.xy) for text in ax.texts if not text.get_text()]
    points = np.concatenate([np.linspace(start, end, 200)[1:-1] for start, end in edges])
    assert len(edges) >= len(ax.patches) > 6
    assert not any(box.get_path().contains_points(points).any() for box in ax.patches)


def test_saliency_is_the_gradient_and_its_text_stays_text():
    model = mr.train.CharModel("<b>[]", 4).to(dtype=float)
    found = explain.saliency(model, "<b>[b]", ">")
    assert "<b>[b]" in str(found) and "&lt;" in found._repr_html_() and model.recurrent.state is None

    def log_p():
        model.reset_state()
        return mr.ops.log_softmax(model(model.vocabulary.encode("<b>[b]")[None])[0, -1])[1].item()

    start, slopes = log_p(), []
    for k in range(64):
        model.embedding.w.data[0, k] += 1e-7  # "<" is the first character, and comes only once
        slopes.append((log_p() - start) / 1e-7)
        model.embedding.w.data[0, k] -= 1e-7
    np.testing.assert_allclose([found.scores[0], found.probability], [np.linalg.norm(slopes), np.exp(start)], 1e-4)
