# %%
import numpy as np

import minirnn as mr
from minirnn import explain
# %%
x = mr.Tensor(2.0, requires_grad=True)
(first,) = mr.grad(x**3, x, create_graph=True)
(second,) = mr.grad(first, x, create_graph=True)
(third,) = mr.grad(second, x)
assert [first.item(), second.item(), third.item()] == [12, 12, 6]
print(first, second, third, sep="\n")
# %%
explain.source(mr.Op.backward_as_graph)
# %%
x = mr.Tensor(np.log(3) / 2, requires_grad=True)
(first,) = mr.grad(x.tanh(), x, create_graph=True)
(second,) = mr.grad(first, x)
assert np.allclose([first.item(), second.item()], [0.75, -0.75])
first.item(), second.item()
# %%
def penalty_of(y, x):
    (dx,) = mr.grad(y.sum(), x, create_graph=True)
    return (dx * dx).sum()


w, x = mr.Tensor(3.0, requires_grad=True), mr.Tensor(1.0, requires_grad=True)
P = penalty_of((w * x) ** 2, x)
assert (P.item(), mr.grad(P, w)[0].item()) == (324, 432)
# %%
mr.manual_seed(0)
rng = np.random.default_rng(0)
layer = mr.layers.LSTM(2, 3, dtype="float64")
inputs, lengths = rng.normal(size=(2, 4, 2)), [4, 3]

report = mr.gradcheck(lambda x: penalty_of(layer(x, lengths=lengths), x), [inputs])
assert report.ok
report
# %%
data = rng.normal(size=(256, 8, 2))
targets = np.sign(data[:, :, 0].sum(axis=1, keepdims=True) + rng.normal(size=(256, 1)))
disturbed = data + 0.1 * rng.normal(size=data.shape)


def train(strength):
    mr.manual_seed(0)
    model = mr.layers.Sequential(mr.layers.LSTM(2, 8), mr.layers.Linear(8, 1))
    optimiser = mr.train.Adam(model.parameters(), lr=0.03)
    x = mr.Tensor(data, requires_grad=True, dtype="float32")
    for _ in range(100):
        optimiser.zero_grad()
        y = model(x)
        error = mr.ops.squared_error(y, targets)
        (error + strength * penalty_of(y, x) / len(data)).backward()
        optimiser.step()
    movement = np.abs(model(disturbed).numpy() - model(data).numpy()).mean()
    print(f"strength {strength}: squared error {error.item():.3f}, and the output moves by {movement:.3f}")
    return error.item(), movement


(plain_error, plain_movement), (error, movement) = train(0), train(2)
assert movement < 0.7 * plain_movement and error > plain_error + 0.01
# %%
def hessian_times(loss, weights, v):
    (g,) = mr.grad(loss, weights, create_graph=True)
    return mr.grad((g * v).sum(), weights)[0].numpy()


ab = mr.Tensor([1.0, 3.0], requires_grad=True)
assert hessian_times(ab[0] ** 2 * ab[1], ab, np.array([1.0, 2.0])).tolist() == [10, 2]
# %%
cell = layer.cells[0]


def loss_at(u):
    return (mr.ops.lstm(inputs, None, None, cell.w, u, cell.b, lengths=lengths)[0] ** 2).sum()


def gradient_at(values):
    u = mr.Tensor(values, requires_grad=True)
    return mr.grad(loss_at(u), u)[0].numpy()


v, eps = rng.normal(size=cell.u.shape), 1e-5
exact = hessian_times(loss_at(cell.u), cell.u, v)
estimate = (gradient_at(cell.u.numpy() + eps * v) - gradient_at(cell.u.numpy() - eps * v)) / (2 * eps)
assert np.allclose(exact, estimate, rtol=0, atol=1e-9)
print(f"The largest entry is {np.abs(exact).max():.3f}, and the two differ by {np.abs(exact - estimate).max():.0e}.")
# %%
class TanhBackward(mr.Op):
    def forward(self, a, r):
        self.y, self.r = np.tanh(a), r
        return r * (1 - self.y**2)

    def backward(self, ds):
        raise NotImplementedError  # your code goes here


mr.exercises.check("second_order", TanhBackward)
# %%
def penalty(layer, x):
    raise NotImplementedError  # your code goes here


mr.exercises.check("gradient_penalty", penalty)
