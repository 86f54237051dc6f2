"""A gradient is right, or the user is told at their own line. Whatever can't lose one stays quiet."""

import array
import collections
import sys
import threading
import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure

import minirnn as mr
from minirnn.ops import shapes

pytestmark = pytest.mark.filterwarnings("error::minirnn.MinirnnWarning")


def leaf(value=(1.0, 2.0), **options):
    return mr.Tensor(value, True, **options)


def values(tensor):
    return tensor.numpy().tolist()


@pytest.mark.parametrize(
    "cut",
    [
        lambda w: np.mean([w.sum(), w.max()]),
        lambda w: np.ones(2).dot(w),
        lambda w: np.zeros((1, 2)).__setitem__(0, 2 * w),
        lambda w: np.array([2 * w, 3 * w]),
        lambda w: np.sum(collections.deque([w, w]), axis=0),
        lambda w: np.full(2, w[0]),
        lambda w: np.vectorize(abs)(w),
        lambda w: mr.Tensor(collections.deque([w, w])),
    ],
)
def test_a_cut_gives_one_warning_at_the_users_line(cut):
    with warnings.catch_warnings(record=True, action="default") as seen:
        for _ in range(3):
            cut(leaf())
    assert [(w.category, w.filename, w.lineno) for w in seen] == [
        (mr.GraphCutWarning, __file__, cut.__code__.co_firstlineno)
    ]
    assert "mr.ops.stack" in str(seen[0].message)


def test_gradcheck_repeats_a_warning_that_was_shown_before():
    w, b = leaf(), leaf(0.0)

    def model():
        return np.ones(2).dot(w) + b

    with warnings.catch_warnings(record=True, action="default") as seen:
        model()
        mr.gradcheck(model)
    assert ["inside gradcheck()" in str(w.message) for w in seen] == [False, True]


def test_what_cannot_lose_a_gradient_is_quiet():
    w = leaf()
    loss = w.sum()
    assert (float(loss), f"{loss:.1f}", np.argmax(w), np.argmax([loss, 2 * loss])) == (3, "3.0", 1, 1)
    assert np.allclose(w, [1, 2]) and np.allclose([loss, loss], 3) and "1., 2." in str([w])
    assert np.asarray(w, int).tolist() == np.asarray(w.detach()).tolist() == [1, 2]
    np.testing.assert_allclose(w, [1, 2])
    with mr.no_grad():
        assert np.mean([loss, loss]) == 3
    loss.backward()
    assert np.mean([loss, loss]) == 3  # its gradient has been delivered


def test_marking_an_answer_that_is_a_tensor_is_quiet():
    with warnings.catch_warnings(record=True, action="always") as seen:
        mr.exercises.check("gradient_penalty", lambda layer, x: layer(x).sum())
    assert [w.message for w in seen if w.category is mr.GraphCutWarning] == []


def test_plotting_works_and_is_quiet():
    w, axes = leaf([[1.0, 2.0], [3.0, 4.0]]), Figure().subplots()
    for ys in (w[0], [w[0, 0], w[0, 1]]):
        assert axes.plot(ys)[0].get_xydata().tolist() == [[0, 1], [1, 2]]
    assert axes.imshow(w).get_array().tolist() == values(w)


def test_an_op_that_reaches_for_a_weight_is_told():
    w = leaf()
    with pytest.warns(mr.GraphCutWarning, match="Scale.forward used a Tensor that isn't one of its inputs"):
        type("Scale", (mr.Op,), {"forward": lambda self, x: x * w})()(leaf())


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.ravel(x, order="F"),
        lambda x: np.ravel(x, "K"),
        lambda x: np.reshape(x, (3, -1), order="F"),
        lambda x: np.concatenate([x, x[0]], axis=None),
        lambda x: np.hstack([x[0, 0], x[1]]),
        lambda x: np.split(x, indices_or_sections=[1], axis=1)[1],
        lambda x: np.sum(x, 0, np.float32, out=None),
        lambda x: np.mean(x, axis=1, dtype=None, keepdims=True),
        lambda x: np.std(x, axis=1, ddof=1),
        lambda x: np.pad(x, ((0, 0), (1, 2)), mode="reflect"),
        lambda x: np.vstack(collections.deque([x, x[0]])),
    ],
)
def test_numpys_arguments_are_honoured(call, device):
    x = np.arange(6.0).reshape(2, 3)
    y = call(leaf(x, device=device))
    assert y.requires_grad
    np.testing.assert_array_equal(y.numpy(), call(x), strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.sum(x, where=[True, False]),
        lambda x: np.max(x, initial=5),
        lambda x: np.add(x, x, dtype=np.float32),
        lambda x: np.stack([x, x], dtype=np.float32),
        lambda x: np.diff(x, 2),
        lambda x: np.pad(x, 1, constant_values=7),
    ],
)
def test_or_they_are_refused_while_there_is_a_gradient_to_lose(call):
    with pytest.raises(TypeError, match="on a Tensor takes only"):
        call(leaf())
    np.testing.assert_array_equal(np.asarray(call(leaf().detach())), call(np.array([1.0, 2.0])), strict=True)


class Column:
    """Like a pandas Series: NumPy indexes with it, but it is neither a list nor an array."""

    def __init__(self, items):
        self.items = np.array(items)

    def __array__(self, dtype=None, copy=None):
        return self.items


@pytest.mark.parametrize("kind", [Column, collections.deque, lambda items: array.array("i", items), mr.Tensor])
def test_a_repeated_index_counts_twice_in_any_container(kind, device):
    w = leaf([1.0, 2.0, 3.0], device=device)
    assert values(mr.grad(w[kind([0, 0, 1])].sum(), w)[0]) == [2, 1, 0]


def test_a_key_may_change_after_it_is_used():
    w, column, start = leaf([1.0, 2.0, 3.0]), Column([0]), np.array(2)
    loss = w[column].sum() + w[start:].sum()
    column.items += 1
    start -= 1
    assert values(mr.grad(loss, w)[0]) == [1, 0, 1]


@pytest.mark.parametrize("size", [2, 5000])
@pytest.mark.parametrize("which", ["weight", "constant", "result"])
def test_a_write_before_backward_is_told_and_can_stop_it(which, size):
    w, x = leaf(np.ones(size)), mr.Tensor(np.ones(size))
    h = (w * x).tanh()
    {"weight": w, "constant": x, "result": h}[which].data -= 1
    with pytest.raises(mr.MinirnnWarning, match="changed in place after its forward ran"):
        h.sum().backward()
    assert w.grad is None


def test_a_write_after_backward_or_before_forward_is_an_update():
    w = leaf()
    unused = w * w
    for _ in range(2):
        w.grad = None
        (w * w).sum().backward()
        w.data -= 0.25 * w.grad.data
    assert (values(w), values(unused)) == ([0.25, 0.5], [1, 4])


def test_an_op_that_writes_into_its_input_is_told():
    with pytest.warns(mr.MinirnnWarning, match="Double.forward wrote into"), mr.no_grad():
        type("Double", (mr.Op,), {"forward": lambda self, x: x.__imul__(2)})()(leaf())


def test_numpy_never_writes_into_a_tensor_unnoticed():
    w = leaf(np.ones((2, 2)))
    for shared in (np.atleast_2d(w.detach()), np.array_split(w.detach(), 2)[0]):
        shared *= 0
    with pytest.raises(ValueError, match="read-only"):
        np.cumsum(np.zeros((2, 2)), 0, None, w.detach())
    for target, value in ((2 * w, 0), (w, w[0])):
        with pytest.raises(TypeError, match="writes in place"):
            np.fill_diagonal(target, value)
    with pytest.warns(mr.MinirnnWarning, match="fill_diagonal wrote into a Tensor"):
        np.fill_diagonal(w, 0)
    assert values(w) == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("ask", "why"),
    [
        (lambda y, w: mr.grad(y[-1], [y[0]]), "made by Index.*gradient of y itself"),
        (lambda y, w: mr.grad(mr.grad(y.sum(), w)[0].sum(), w), "create_graph=True"),
        (lambda y, w: mr.grad(y.sum(), leaf()), "weren't computed from it"),
    ],
)
def test_grad_says_why_it_gives_zeros(ask, why):
    w = leaf()
    with pytest.warns(mr.MinirnnWarning, match=why) as seen:
        assert not ask(w * w, w)[0].any()
    assert [warning.filename for warning in seen] == [__file__]


def test_grad_is_quiet_when_zeros_are_expected():
    assert values(mr.grad(leaf().sum(), leaf(), allow_unused=True)[0]) == [0, 0]
    assert mr.gradcheck(lambda a, unused: 2 * a, [np.full(2, 3.0), np.full(2, 3.0)], order=2).ok


def test_threads_lose_no_update():
    w, interval = leaf(np.zeros(2000)), sys.getswitchinterval()
    threads = [threading.Thread(target=lambda: [w.sum().backward() for _ in range(300)], daemon=True) for _ in range(4)]
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(60)
    finally:
        sys.setswitchinterval(interval)
    assert set(values(w.grad)) == {1200}


def test_a_loop_over_slices_makes_one_whole_gradient_not_one_for_each_step(monkeypatch, device):
    whole, backward = [], shapes.Index.backward
    monkeypatch.setattr(shapes.Index, "backward", lambda self, dy: whole.append(1) or backward(self, dy))
    x = leaf(np.ones((2, 50)), device=device)
    sum((t * x[:, t]).sum() for t in range(50)).backward()
    assert (values(x.grad), len(whole)) == ([list(range(50))] * 2, 1)


def test_that_shortcut_writes_into_no_gradient_that_is_shared(device):
    a, b, dy = leaf(device=device), leaf(device=device), mr.Tensor([1.0, 1.0], device=device)
    outputs = [a[[0, 0]], a[::-1], a * 3, a[a > 1], a + b]
    da, db = mr.grad(outputs, [a, b], [dy, dy, dy, [10.0], dy])
    assert (values(da), values(db), values(dy)) == ([7, 15], [1, 1], [1, 1])
