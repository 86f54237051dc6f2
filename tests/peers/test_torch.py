"""Stacked bidirectional layers, losses and optimisers against PyTorch, in float64."""

import contextlib
import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import minirnn as mr

B, T, I, H = 4, 5, 3, 2
LENGTHS = [3, 5, 1, 4]
VALID = np.arange(T) < np.array(LENGTHS)[:, None]


@pytest.fixture(params=["plain", "fused"], autouse=True)
def _path(request):
    torch.manual_seed(0)
    with mr.fused() if request.param == "fused" else contextlib.nullcontext():
        yield


def assert_agree(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        b = b.detach().numpy() if isinstance(b, torch.Tensor) else b
        np.testing.assert_allclose(a.numpy(), b, rtol=0, atol=1e-9, strict=True)


def in_our_layout(kind, tensors, gradients=False):
    """Turn PyTorch's w, u and two biases, for each layer and direction, into minirnn's w, u and b."""
    arrays, result = [t.detach().numpy().T for t in tensors], []
    if kind == "GRU":  # its gates are r, z, n
        arrays = [a[..., np.r_[H : 2 * H, :H, 2 * H : 3 * H]] for a in arrays]
    for k in range(0, len(arrays), 4):
        w, u, b, e = arrays[k : k + 4]
        if kind == "GRU":
            b = np.stack([b, e])
        elif not gradients:  # one bias stands for the sum of two, and has the gradient of either
            b = b + e
        result += [w, u, b]
    return result


def pair(kind, activation=None, time_major=False, **shape):
    theirs = getattr(torch.nn, kind)(
        I,
        H,
        batch_first=not time_major,
        dtype=torch.float64,
        **shape,
        **{"nonlinearity": activation} if activation else {},
    )
    shape |= {"return_sequences": True, "return_state": True, "zero_output_for_mask": True, "time_major": time_major}
    ours = getattr(mr.layers, kind)(I, H, dtype="float64", **shape, **{"activation": activation} if activation else {})
    ours.load_state_dict(dict(zip(ours.state_dict(), in_our_layout(kind, theirs.parameters()), strict=True)))
    return ours, theirs


def run_packed(module, x, state=None):
    y, final = module(pack_padded_sequence(x, LENGTHS, module.batch_first, enforce_sorted=False), state)
    return pad_packed_sequence(y, module.batch_first)[0], final


@pytest.mark.parametrize(("kind", "activation"), [("RNN", "tanh"), ("RNN", "relu"), ("GRU", None), ("LSTM", None)])
def test_stacks(kind, activation):
    rng = np.random.default_rng(0)
    for depth, bidirectional, time_major, ragged in itertools.product([1, 3], *[[False, True]] * 3):
        ours, theirs = pair(kind, activation, time_major, num_layers=depth, bidirectional=bidirectional)
        x = rng.standard_normal((T, B, I) if time_major else (B, T, I))
        state = rng.standard_normal((len(ours.cells), len(ours.equations.states), B, H))

        inputs = [torch.tensor(array, requires_grad=True) for array in (x, state)]
        initial = inputs[1].unbind(1) if kind == "LSTM" else inputs[1][:, 0]
        y, final = run_packed(theirs, inputs[0], initial) if ragged else theirs(inputs[0], initial)
        expected = [y, *(torch.stack(final, 1).flatten(0, 1) if kind == "LSTM" else final)]
        upstream = [rng.standard_normal(t.shape) for t in expected]
        dx, dstate, *dweights = torch.autograd.grad(
            expected, [*inputs, *theirs.parameters()], [*map(torch.tensor, upstream)]
        )

        inputs = [mr.Tensor(array, True) for array in (x, state)]
        y, final = ours(inputs[0], tuple(inputs[1].reshape(-1, B, H)), lengths=LENGTHS if ragged else None)
        assert_agree([y, *final], expected)
        gradients = mr.grad([y, *final], inputs + ours.parameters(), upstream)
        assert_agree(gradients, [dx, dstate, *in_our_layout(kind, dweights, gradients=True)])


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_a_gradient_penalty(kind):
    ours, theirs = pair(kind, num_layers=2, bidirectional=True)
    array = np.random.default_rng(0).standard_normal((B, T, I))
    x = torch.tensor(array, requires_grad=True)
    (dx,) = torch.autograd.grad((run_packed(theirs, x)[0] ** 2).sum(), x, create_graph=True)
    expected = in_our_layout(kind, torch.autograd.grad((dx**2).sum(), [*theirs.parameters()]), gradients=True)
    x = mr.Tensor(array, True)
    (dx,) = mr.grad((ours(x, lengths=LENGTHS)[0] ** 2).sum(), x, create_graph=True)
    assert_agree(mr.grad((dx**2).sum(), ours.parameters()), expected)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (mr.ops.cross_entropy, F.cross_entropy),
        (mr.ops.binary_cross_entropy, F.binary_cross_entropy_with_logits),
        (mr.ops.squared_error, F.mse_loss),
    ],
)
def test_losses(ours, theirs, reduction, masked):
    rng = np.random.default_rng(0)
    array, valid = 10 * rng.standard_normal((B, T, 3)), VALID if masked else np.ones((B, T), bool)
    targets = rng.integers(3, size=(B, T)) if theirs is F.cross_entropy else rng.random((B, T, 3))
    their_z, z = torch.tensor(array, requires_grad=True), mr.Tensor(array, True)
    expected = theirs(their_z[torch.tensor(valid)], torch.tensor(targets[valid]), reduction=reduction)
    loss = ours(z, targets, valid if masked else None, reduction)
    assert_agree([loss, *mr.grad(loss, z)], [expected, *torch.autograd.grad(expected, their_z)])


@pytest.mark.parametrize(
    ("kind", "settings", "their_kind", "their_settings"),
    [
        ("SGD", {}, "SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}, "SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("Adam", {}, "Adam", {}),
        ("Adam", {"beta1": 0.5, "beta2": 0.9, "epsilon": 1e-3}, "Adam", {"betas": (0.5, 0.9), "eps": 1e-3}),
        ("Adam", {"weight_decay": 0.1}, "AdamW", {"weight_decay": 0.1}),
    ],
)
def test_twenty_steps_of_training(kind, settings, their_kind, their_settings):
    ours, theirs = pair("GRU", num_layers=2, bidirectional=True)  # the one cell whose two biases stay apart
    optimizer = getattr(mr.train, kind)(ours.parameters(), 0.05, **settings)
    their_optimizer = getattr(torch.optim, their_kind)(theirs.parameters(), 0.05, **their_settings)
    rng = np.random.default_rng(0)
    for _ in range(20):
        x, targets = rng.standard_normal((B, T, I)), rng.integers(2 * H, size=(B, T))
        optimizer.zero_grad()
        their_optimizer.zero_grad()
        mr.ops.cross_entropy(ours(x, lengths=LENGTHS)[0], targets, VALID).backward()
        F.cross_entropy(
            run_packed(theirs, torch.tensor(x))[0][torch.tensor(VALID)], torch.tensor(targets[VALID])
        ).backward()
        optimizer.step()
        their_optimizer.step()
    assert_agree(ours.parameters(), in_our_layout("GRU", theirs.parameters()))


def test_clipping():
    # PyTorch adds 1e-6 to the norm, which a norm of 1e5 makes negligible.
    gradients = [1e5 * np.random.default_rng(0).standard_normal(shape) for shape in [(3, 2), (4,)]]
    ours, theirs = [mr.Tensor(g, True) for g in gradients], [torch.tensor(g, requires_grad=True) for g in gradients]
    for p in ours + theirs:
        (p * p / 2).sum().backward()
    assert mr.train.clip_grad_norm(ours, 2) == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs, 2).item(), 1e-12)
    assert_agree([p.grad for p in ours], [p.grad for p in theirs])
