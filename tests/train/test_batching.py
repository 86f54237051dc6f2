"""Padding, batches and truncated backpropagation."""

import numpy as np
import pytest

import minirnn as mr
from minirnn.train import batches, pad, truncated_bptt


def test_pad():
    x, mask = pad([[1, 2], [], [3]], -1)
    assert (x.tolist(), mask.tolist(), x.dtype.kind) == ([[1, 2], [-1, -1], [3, -1]], [[1, 1], [0, 0], [1, 0]], "i")
    x, mask = pad([[1, 2], [3]], side="left")
    assert (x.tolist(), mask.tolist()) == ([[1, 2], [0, 3]], [[1, 1], [0, 1]])
    assert pad([[], []])[0].shape == (2, 0)


def test_pad_keeps_the_dtype_unless_the_value_does_not_fit_it():
    x, _ = pad([np.ones((2, 3), np.float32), [], np.ones((1, 3), np.float32)], np.nan)
    assert (x.shape, x.dtype, np.isnan(x).sum()) == ((3, 2, 3), np.float32, 9)
    assert pad([[1, 2], [3]], 0.5)[0].tolist() == [[1, 2], [3, 0.5]]
    rows = [np.frombuffer(word, np.uint8) for word in (b"\xff\x01", b"\x02")]
    assert (pad(rows)[0].dtype, pad(rows, -1)[0].tolist()) == (np.uint8, [[255, 1], [2, -1]])


def test_batches_cover_every_row_once_and_keep_rows_together():
    def epoch(**options):
        return list(batches(np.arange(7), list("abcdefg"), batch_size=3, **options))

    first = epoch()
    assert [len(numbers) for numbers, _ in first] == [3, 3, 1]
    assert sorted(pair for batch in first for pair in zip(*batch, strict=True)) == list(enumerate("abcdefg"))
    assert [letters for _, letters in epoch()] != [letters for _, letters in first]
    mr.manual_seed(0)
    assert [letters for _, letters in epoch()] == [letters for _, letters in first]
    assert ["".join(letters) for _, letters in epoch(shuffle=False)] == ["abc", "def", "g"]
    assert list(batches([], batch_size=3)) == []


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("time_major", [False, True])
def test_truncation_carries_the_state_and_cuts_the_gradient(time_major, stateful, device):
    layer = mr.layers.RNN(1, 1, activation="relu", bias=False, time_major=time_major, stateful=stateful).to(device)
    layer.load_state_dict({"cells.0.w": [[1]], "cells.0.u": [[1]]})  # it adds its input to its state

    def step(state, x):
        h = layer(x, state)
        return h.sum(), None if stateful else [h]

    seen, x = [], np.arange(1, 6).reshape((5, 1, 1) if time_major else (1, 5, 1))
    for loss in truncated_bptt(step, x, window=2, time_major=time_major):
        seen.append((loss, layer.cells[0].w.grad.item()))
        layer.zero_grad()
    assert seen == [(3, 1 + 2), (10, 3 + 4), (15, 5)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pad([]), "one or more sequences"),
        (lambda: pad([1, 2]), "one or more sequences"),
        (lambda: pad(["ab", "c"]), "real numbers"),
        (lambda: pad([np.ones((2, 3)), np.ones((2, 4))]), r"\(3,\), \(4,\)"),
        (lambda: pad([[1]], side="pre"), "'left' or 'right'"),
        (lambda: pad([mr.Tensor([1.0], True)]), "lose"),
        (lambda: list(batches([1], [1, 2], batch_size=1)), r"\[1, 2\]"),
        (lambda: list(batches([1], batch_size=0)), "batch_size"),
        (lambda: list(truncated_bptt(None, np.ones((2, 3)), np.ones((2, 4)), window=2)), r"\(2, 3\), \(2, 4\)"),
        (lambda: list(truncated_bptt(None, np.ones(3), window=2)), "batch and time"),
        (lambda: list(truncated_bptt(None, np.ones((2, 3)), window=0)), "window"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_sorted_tables_are_batched_by_position():
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame({"v": [3, 0, 2, 1, 4], "ids": [[3], [0, 0], [2], [1], [4]]}).sort_values("v")
    seen = []
    for x, column, rows in mr.train.batches(table["v"].to_numpy(), table["v"], table, batch_size=2):
        assert list(x) == list(column) == list(rows["v"]) == list(mr.train.pad(rows["ids"])[0][:, 0])
        seen += list(x)
    assert sorted(seen) == [0, 1, 2, 3, 4]
    with pytest.raises(TypeError, match="one column"):
        mr.train.pad(table)

    def step(state, piece):
        return mr.Tensor(piece, True, dtype=float).sum(), state

    wide = pd.DataFrame([[1, 2, 4], [8, 16, 32]], index=[1.0, 0.0], columns=[2, 1, 0])
    assert list(mr.train.truncated_bptt(step, wide, window=2)) == [27, 36]
    assert list(mr.train.truncated_bptt(step, wide, window=1, time_major=True)) == [7, 56]


def test_anything_with_iloc_is_batched_through_it():
    column = type("Column", (), {"iloc": np.array([10, 11, 12]), "__len__": lambda self: 3})()
    ((positions, values),) = mr.train.batches(range(3), column, batch_size=3)
    assert list(values - 10) == positions
    with pytest.raises(TypeError, match="keys, not rows"):
        next(mr.train.batches({"x": [1]}, batch_size=1))


def test_a_state_in_a_dict_is_cut_between_windows():
    w = mr.Tensor(2.0, True)

    def step(state, x):
        h = state["h"] * w
        return h, {"h": h}

    assert list(mr.train.truncated_bptt(step, np.ones((1, 2)), window=1, state={"h": 1.0})) == [2, 4]
    assert w.grad.item() == 1 + 2
