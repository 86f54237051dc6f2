"""The solutions of chapter 15's exercises give what the library gives."""

import numpy as np

import minirnn as mr
from minirnn.exercises.catalogue import bundled


def test_three_ways_to_du():
    rng, solution = np.random.default_rng(0), {name: bundled()[name].module for name in ("tangent", "rtrl")}
    x, dy, h0, w, u, b = (rng.normal(size=s) for s in ((7, 1, 2), (7, 1, 3), (1, 3), (2, 3), (3, 3), (3,)))
    leaves = [mr.Tensor(u, True), mr.Tensor(h0, True)]
    y, h = mr.ops.rnn(x, leaves[1], w, leaves[0], b, time_major=True, return_sequences=True)
    du, dh0 = (d.numpy() for d in mr.grad(y, leaves, [dy]))
    hs = np.concatenate([h0[None], y.numpy()])

    u_dot, h0_dot = rng.normal(size=u.shape), rng.normal(size=h0.shape)
    last, h_dot = solution["tangent"].state_and_tangent(x, h0, w, u, b, h0_dot, u_dot)
    by_u, by_h0 = (d.numpy() for d in mr.grad(h, leaves, [dy[0]]))
    np.testing.assert_allclose(last, h.numpy())
    np.testing.assert_allclose((h_dot * dy[0]).sum(), (by_u * u_dot).sum() + (by_h0 * h0_dot).sum())

    S, total = np.zeros((3, 3, 3)), 0
    for t in range(7):
        S, share = solution["rtrl"].rtrl_step(S, hs[t, 0], hs[t + 1, 0], u, dy[t, 0])
        total += share
    np.testing.assert_allclose(total, du)

    found = bundled()["checkpointing"].module.backward_from_checkpoints(x, list(hs[:-1:3]), 3, w, u, b, dy)
    np.testing.assert_allclose(found[0], du)
    np.testing.assert_allclose(found[1], dh0)
