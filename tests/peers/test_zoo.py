"""Each cell of the zoo against its paper's equations, written in PyTorch and left to its autodiff.

These take the paper's symbols and layouts, and another route where there is one: the sLSTM has no
stabiliser, and the DeltaNet multiplies by its transition matrix.
"""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import minirnn as mr
from minirnn import zoo

B, T, I, H, N = 5, 9, 4, 6, 3


def layer_norm_lstm(x, w, u, b, vectors):
    alpha_x, alpha_h, alpha_c, beta, beta_c = vectors.flatten().split([4 * H, 4 * H, H, 4 * H, H])
    h = c = x.new_zeros(B, H)
    for x_t in x.unbind(1):
        gates = F.layer_norm(h @ u, [4 * H], alpha_h) + F.layer_norm(x_t @ w + b, [4 * H], alpha_x) + beta
        i, f, g, o = gates.chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * F.layer_norm(c, [H], alpha_c, beta_c).tanh()
        yield h


def slstm(forget):
    def steps(x, w, u, b):
        h = c = n = x.new_zeros(B, H)
        for x_t in x.unbind(1):
            i, f, z, o = (x_t @ w + h @ u + b).chunk(4, 1)
            c = forget(f) * c + i.exp() * z.tanh()
            n = forget(f) * n + i.exp()
            h = o.sigmoid() * c / n
            yield h

    return steps


def min_gru(x, w, b):
    h = x.new_zeros(B, H)
    for x_t in x.unbind(1):
        z, candidate = F.linear(x_t, w.T, b).chunk(2, 1)
        h = torch.lerp(h, candidate, z.sigmoid())
        yield h


def selective_ssm(x, w, b, vectors, log_rate):
    A, D, h = -log_rate.exp().T, vectors[0], x.new_zeros(B, H, N)
    for x_t in x.unbind(1):
        u, delta, B_t, C_t = (x_t @ w + b).split([H, H, N, N], 1)
        delta = F.softplus(delta)
        A_bar, B_bar = torch.einsum("bd,dn->bdn", delta, A).exp(), torch.einsum("bd,bn->bdn", delta, B_t)
        h = A_bar * h + B_bar * u[..., None]
        yield torch.einsum("bdn,bn->bd", h, C_t) + D * u


def delta_net(heads, max_beta):
    def steps(x, w, b):
        S = x.new_zeros(B, heads, H // heads, N)
        for x_t in x.unbind(1):
            parts = (x_t @ w + b).split([heads * N, heads * N, H, heads], 1)
            q, k, v, beta = (part.unflatten(1, (heads, -1, 1)) for part in parts)
            q, k = (a * (a.mT @ a + 1e-6).rsqrt() for a in (q, k))
            beta = max_beta * beta.sigmoid()
            S = S @ (torch.eye(N) - beta * k @ k.mT) + beta * v @ k.mT
            yield (S @ q).flatten(1)

    return steps


CASES = [
    (zoo.LayerNormLSTM(), layer_norm_lstm),
    (zoo.SLSTM(), slstm(torch.sigmoid)),
    (zoo.SLSTM("exp"), slstm(torch.exp)),
    (zoo.MinGRU(), min_gru),
    (zoo.SelectiveSSM(N), selective_ssm),
    (zoo.DeltaNet(N), delta_net(1, 1)),
    (zoo.DeltaNet(N, heads=2, max_beta=2), delta_net(2, 2)),
]


def compare(forward, layer, steps):
    """The outputs, the gradients, and the gradients of a penalty on those."""
    rng = np.random.default_rng(0)
    for p in layer.parameters():
        p.data = p.data + 0.4 * rng.standard_normal(p.shape)
    ours = [mr.Tensor(rng.standard_normal((B, T, I)), True), *layer.parameters()]
    theirs = [torch.tensor(value.numpy(), requires_grad=True) for value in ours]
    y, their_y, dy = forward(ours[0]), torch.stack(list(steps(*theirs)), 1), rng.standard_normal((B, T, H))
    their_first = torch.autograd.grad(their_y, theirs, torch.tensor(dy), create_graph=True)
    their_second = torch.autograd.grad(sum((g * g).sum() for g in their_first), theirs)
    second = mr.grad(sum((g * g).sum() for g in mr.grad(y, ours, dy, create_graph=True)), ours)
    for got, expected in zip([y, *mr.grad(y, ours, dy), *second], [their_y, *their_first, *their_second], strict=True):
        expected = expected.detach().numpy()
        np.testing.assert_allclose(got.numpy(), expected, rtol=0, atol=1e-11 * np.abs(expected).max())


@pytest.mark.parametrize(("cell", "steps"), CASES, ids=[repr(cell) for cell, _ in CASES])
def test_the_papers_equations(cell, steps):
    layer = mr.layers.Recurrent(cell, I, H, return_sequences=True, dtype=float)
    compare(layer, layer, steps)


def test_min_grus_parallel_form():
    layer = mr.layers.RecurrentCell(zoo.MinGRU(), I, H, dtype=float)
    compare(lambda x: zoo.MinGRU().parallel(x, None, layer.w, layer.b), layer, min_gru)


@pytest.mark.parametrize("name", zoo.__all__)
def test_exporting_refuses_the_cell_by_name(name, tmp_path):
    layer = mr.layers.Recurrent(getattr(zoo, name)(), I, H, return_sequences=True)
    for model in (layer, mr.layers.Sequential(mr.layers.Embedding(7, I), layer, mr.layers.Linear(H, 7))):
        with pytest.raises(ValueError, match=name):
            mr.interop.to_torch(model)
        with pytest.raises(ValueError, match=name):
            mr.interop.to_onnx(model, tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []
