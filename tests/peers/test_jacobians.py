"""`jvp`, `jacobian`, the steps' Jacobians, RTRL and checkpointing against PyTorch, in float64."""

import numpy as np
import pytest
import torch
from torch.autograd import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import minirnn as mr
from tests.peers.test_torch import LENGTHS, B, H, I, T, assert_agree, in_our_layout, pair

KINDS = ["RNN", "GRU", "LSTM"]


@pytest.fixture(autouse=True)
def _torch_seeded():
    torch.manual_seed(0)


def random_like(tensors):
    return tuple(torch.randn_like(t) for t in tensors)


def attention(xp, softmax):
    def fn(q, k, unused):
        weights = softmax(q @ k.T)
        return xp.tanh(weights @ k) * q, xp.log(weights).sum()

    return fn


def test_a_function_with_two_outputs_and_an_unused_input():
    inputs = tuple(torch.randn(shape, dtype=torch.float64) for shape in ((2, 3), (4, 3), (2,)))
    tangents, arrays = random_like(inputs), [x.numpy() for x in inputs]
    ours, theirs = attention(np, mr.ops.softmax), attention(torch, lambda a: a.softmax(-1))
    found = mr.jvp(ours, arrays, [t.numpy() for t in tangents])
    for got, expected in zip(found, torch.func.jvp(theirs, inputs, tangents), strict=True):
        assert_agree(got, expected)
    for got, expected in zip(mr.jacobian(ours, arrays), functional.jacobian(theirs, inputs), strict=True):
        assert_agree(got, expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("checkpoint_every", [None, 2])
def test_a_masked_stack_in_both_directions(kind, checkpoint_every):
    ours, theirs = pair(kind, num_layers=2, bidirectional=True)
    ours.checkpoint_every = checkpoint_every
    names, weights = zip(*theirs.named_parameters(), strict=True)
    x = torch.randn(B, T, I, dtype=torch.float64)

    def their_output(x, *weights):
        packed = pack_padded_sequence(x, LENGTHS, batch_first=True, enforce_sorted=False)
        y, _ = torch.func.functional_call(theirs, dict(zip(names, weights, strict=True)), (packed,))
        return pad_packed_sequence(y, batch_first=True)[0]

    def our_output(x, *weights):
        return ours(x, lengths=LENGTHS)[0]

    inputs = [x.numpy(), *ours.parameters()]
    x_dot, *dots = random_like([x, *weights])
    found = mr.jvp(our_output, inputs, [x_dot.numpy(), *in_our_layout(kind, dots)])
    assert_agree(found, functional.jvp(their_output, (x, *weights), (x_dot, *dots)))
    assert_agree(mr.jacobian(our_output, inputs[:1]), [functional.jacobian(lambda x: their_output(x, *weights), x)])


def test_each_step_of_an_lstm():
    ours, theirs = pair("LSTM")
    x, state, expected = torch.randn(1, T, I, dtype=torch.float64), torch.zeros(2 * H, dtype=torch.float64), []
    for t in range(T):

        def step(state, t=t):
            return torch.cat(theirs(x[:, t : t + 1], tuple(state.reshape(2, 1, 1, H)))[1]).ravel()

        expected.append(functional.jacobian(step, state))
        state = step(state).detach()
    assert_agree([mr.Tensor(mr.explain.step_jacobians(ours, x.numpy()))], [torch.stack(expected)])


@pytest.mark.parametrize("kind", KINDS)
def test_rtrl_gives_pytorchs_bptt(kind):
    ours, theirs = pair(kind, num_layers=2)
    x, online = torch.randn(2, 30, I, dtype=torch.float64), mr.jacobians.RTRL(ours)
    expected = torch.autograd.grad((theirs(x)[0] ** 2).sum(), list(theirs.parameters()))
    for t in range(30):
        (online.step(x[:, t].numpy()) ** 2).sum().backward()
    for w, dw in zip(ours.parameters(), in_our_layout(kind, expected, gradients=True), strict=True):
        np.testing.assert_allclose(w.grad.numpy(), dw, rtol=0, atol=1e-10)
