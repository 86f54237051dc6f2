# %%
import numpy as np

import minirnn as mr


class Cube(mr.Op):
    def forward(self, x):
        self.x = x
        return x**3

    def backward(self, dy):
        return self.x**2 * dy


report = mr.gradcheck(Cube, {"x": np.array([1.0, 2.0, 3.0])})
assert report.status == "wrong"
assert report["x"].pattern == "the right gradient times a constant factor, 1/3"

mr.assert_gradients(mr.layers.GRU(2, 3), {"x": np.ones((1, 4, 2)), "lengths": [3]})  # the form for pytest
# %%
class Mine(mr.ops.cells.LSTM):
    def backward(self, step, dh, dc):
        return super().backward(step, dh, 0 * dc)


report = mr.diagnose(Mine)
assert not report.ok and report.mistake == "dc-not-carried"
print(report.evidence, report.hint)
# %%
proof = mr.prove(Mine)
assert not proof.ok
print([(claim.name, claim.missing) for claim in proof.claims if not claim.proved])
# %%
try:
    with mr.detect_anomaly():
        mr.Tensor([-1.0], requires_grad=True).log().sum().backward()
except FloatingPointError as error:
    print(error)  # Log (at example.py, line ...) made a NaN in forward.
