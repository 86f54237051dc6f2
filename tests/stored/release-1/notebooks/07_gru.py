# %%
import numpy as np

import minirnn as mr
from minirnn import explain
# %%
explain.source(mr.ops.cells.GRU, "def forward", "return dh_prev")
# %%
x, h0 = np.array([[[1.0], [-1.0], [0.5]]]), np.array([[0.5]])
w = mr.Tensor([[0.0, 1.0, 1.0]], requires_grad=True)
u = mr.Tensor([[0.5, -1.0, 2.0]], requires_grad=True)
biases = mr.Tensor([[1.0, 0.0, 0.0], [0.0, 0.0, 0.5]], requires_grad=True)  # b, then e

with mr.trace() as trace:
    after, _ = mr.ops.gru(x, h0, w, u, biases)
    dw, du, dbiases = (gradient.numpy() for gradient in mr.grad(after, [w, u, biases]))

on_paper = {
    "z": [0.777, 0.786, 0.763],
    "r": [0.622, 0.168, 0.539],
    "q_n": [1.5, 1.704, 1.184],
    "n": [0.959, -0.613, 0.814],
    "h": [0.602, 0.342, 0.454],
    "dh": [0.706, 0.783, 1],
    "dz": [-0.324, 0.952, -0.472],
    "dn": [0.157, 0.168, 0.237],
    "da_n": [0.013, 0.105, 0.08],
    "dr": [0.019, 0.178, 0.095],
    "dq_n": [0.008, 0.018, 0.043],
    "da_z": [-0.056, 0.16, -0.085],
    "da_r": [0.004, 0.025, 0.023],
    "dh_prev": [0.532, 0.706, 0.783],
}
for name, values in on_paper.items():
    assert np.allclose(trace[name].ravel(), values, atol=5e-4), name
assert np.allclose(dbiases[0, :2], dbiases[1, :2])
assert np.allclose([*dbiases[:, 2], dw[0, 2], du[0, 2]], [0.197, 0.068, -0.052, 0.029], atol=5e-4)
trace
# %%
explain.source(mr.ops.cells.ResetBeforeGRU.backward)
# %%
with mr.trace() as trace:
    before, _ = mr.ops.gru(x, h0, w, u, biases.sum(axis=0), reset_after=False)
    (du,) = mr.grad(before, u)

on_paper = {
    "z": [0.777, 0.786, 0.77],
    "r": [0.622, 0.167, 0.522],
    "rh": [0.311, 0.101, 0.216],
    "n": [0.972, -0.289, 0.892],
    "h": [0.605, 0.414, 0.524],
    "dh": [0.685, 0.767, 1],
    "dz": [-0.323, 0.686, -0.478],
    "da_n": [0.009, 0.15, 0.047],
    "drh": [0.017, 0.3, 0.094],
    "dr": [0.009, 0.182, 0.039],
    "da_z": [-0.056, 0.115, -0.085],
    "da_r": [0.002, 0.025, 0.01],
    "dh_prev": [0.513, 0.685, 0.767],
}
for name, values in on_paper.items():
    assert np.allclose(trace[name].ravel(), values, atol=5e-4), name
assert np.isclose(du.numpy()[0, 2], 0.028, atol=5e-4)
print(f"The last state is {after.item():.3f} with the reset after, and {before.item():.3f} with it before.")
# %%
rng = np.random.default_rng(0)
for H in (1, 2):
    arguments = x, rng.normal(size=(1, H)), rng.normal(size=(1, 3 * H)), rng.normal(size=(H, 3 * H)), None
    one, other = (mr.ops.gru(*arguments, reset_after=flag)[0].numpy() for flag in (True, False))
    assert np.allclose(one, other) == (H == 1)
    print(f"{H} unit(s): they differ by {np.abs(one - other).max():.3f}")
# %%
class GRU(mr.Cell):
    gates = ("z", "r", "n")

    def forward(self, step, h_prev):
        (p_z, p_r, p_n), (q_z, q_r, q_n) = step.input(), step.recurrent(h_prev)
        z, r = mr.sigmoid(p_z + q_z), mr.sigmoid(p_r + q_r)
        n = np.tanh(p_n + r * q_n)
        step.save(z=z, r=r, n=n, q_n=q_n, h_prev=h_prev)
        return z * h_prev + (1 - z) * n

    def backward(self, step, dh):
        z, r, n, q_n, h_prev = step.load("z", "r", "n", "q_n", "h_prev")
        raise NotImplementedError  # your code goes here


mr.exercises.check("gru", GRU)
# %%
class ResetBeforeGRU(mr.Cell):
    gates = ("z", "r", "n")

    def forward(self, step, h_prev):
        z, r = map(mr.sigmoid, step.affine(h_prev, "z", "r"))
        n = np.tanh(step.affine(r * h_prev, "n"))
        step.save(z=z, r=r, n=n, h_prev=h_prev)
        return z * h_prev + (1 - z) * n

    def backward(self, step, dh):
        z, r, n, h_prev = step.load("z", "r", "n", "h_prev")
        raise NotImplementedError  # your code goes here


mr.exercises.check("gru_reset_before", ResetBeforeGRU)
# %%
class GRU(mr.Cell):
    gates = ("z", "r", "n")

    def forward(self, step, h_prev):
        p, q = step.input(), step.recurrent(h_prev)
        z, r = mr.sigmoid(p[0] + q[0]), mr.sigmoid(p[1] + q[1])
        n = np.tanh(p[2] + r * q[2])
        step.save(z=z, r=r, n=n, q_n=q[2], h_prev=h_prev)
        return n + z * (h_prev - n)

    def backward(self, step, dh):
        z, r, n, q_n, h_prev = step.load("z", "r", "n", "q_n", "h_prev")
        dn, dz = dh - dh * z, dh * n - dh * h_prev
        da_n = dn - dn * n**2
        da = {"z": dz * (z - z**2), "r": da_n * q_n * (r - r**2)}
        step.input_backward(**da, n=da_n)
        return step.recurrent_backward(**da, n=r * da_n) + z * dh


mr.exercises.check("bug_gru", GRU)
