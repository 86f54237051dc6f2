# %%
import numpy as np

import minirnn as mr
from minirnn import explain
# %%
def central(f, x, eps):
    return (f(x + eps) - f(x - eps)) / (2 * eps)


def cube(x):
    return x**3


assert np.isclose((cube(1.1) - cube(1.0)) / 0.1, 3.31)
assert np.isclose(central(cube, 1.0, 0.1), 3.01)
central(cube, 1.0, 0.1)
# %%
assert central(cube, 1.0, 1e-17) == 0
for eps in (1e-1, 1e-3, 1e-5, 1e-8, 1e-11, 1e-14, 1e-17):
    print(f"step {eps:.0e}: error {abs(central(cube, 1.0, eps) - 3):.0e}")
# %%
x = np.random.default_rng(0).normal(size=5)
explain.plot_step_sizes(mr.ops.tanh, x)
# %%
print("float64, step 1e-6:", central(cube, np.float64(1), 1e-6))
print("float32, step 1e-6:", central(cube, np.float32(1), 1e-6))
assert abs(central(cube, np.float32(1), 1e-6) - 3) > 0.01
# %%
report = mr.gradcheck(mr.ops.tanh, [x.astype("float32")])
assert report.ok
report
# %%
assert central(lambda x: max(x, 0), 0.0, 1e-5) == 0.5
report = mr.gradcheck(mr.ops.relu, [np.array([-1.0, 0.0, 2.0])])
assert report.status == "kink"
report
# %%
class Reverse(mr.Op):
    def forward(self, x):
        return x[::-1]

    def backward(self, dy):
        return dy  # wrong: it should be dy[::-1]
# %%
assert mr.gradcheck(lambda x: Reverse()(x).sum(), [x]).ok  # the mistake is hidden

report = mr.gradcheck(Reverse, [x])
assert not report.ok
report
# %%
def numerical_gradient(f, x, eps):
    raise NotImplementedError  # your code goes here


mr.exercises.check("finite_differences", numerical_gradient)
# %%
class Softmax(mr.Op):
    def forward(self, x):
        e = np.exp(x - x.max(axis=1, keepdims=True))
        self.y = e / e.sum(axis=1, keepdims=True)
        return self.y

    def backward(self, dy):
        return self.y * (dy - dy.mean(axis=1, keepdims=True))


mr.exercises.check("bug_softmax", Softmax)
