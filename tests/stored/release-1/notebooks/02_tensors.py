# %%
import numpy as np

import minirnn as mr
from minirnn import explain
# %%
explain.source(mr.ops.arithmetic.unbroadcast)
# %%
b = mr.Tensor([0.0, 0.0], requires_grad=True)
y = np.zeros((3, 2)) + b
y.backward([[1, 2], [3, 4], [5, 6]])
assert b.grad.numpy().tolist() == [9, 12]
b.grad
# %%
explain.source(mr.ops.arithmetic.MatMul.backward)
# %%
x = mr.Tensor([[1.0, 2.0]], requires_grad=True)
w = mr.Tensor([[3.0, 4.0], [5.0, 6.0]], requires_grad=True)
(x @ w).backward([[1, -2]])
assert x.grad.numpy().tolist() == [[-5, -7]]
assert w.grad.numpy().tolist() == [[1, -2], [2, -4]]
print("Both agree.")
# %%
explain.source(mr.ops.losses.CrossEntropy.backward)
# %%
z = mr.Tensor(np.log([1, 2, 5]), requires_grad=True)
mr.ops.cross_entropy(z, 1).backward()
assert np.allclose(z.grad.numpy(), [0.125, -0.75, 0.625])
z.grad
# %%
table = mr.Tensor([10.0, 20.0, 30.0], requires_grad=True)
table[[2, 0, 2]].backward([1, 2, 4])
assert table.grad.numpy().tolist() == [2, 0, 1 + 4]
table.grad
# %%
class Sigmoid(mr.Op):
    def forward(self, a):
        self.y = 1 / (1 + np.exp(-a))
        return self.y

    def backward(self, dy):
        return dy * self.y * (1 - self.y)


a = mr.Tensor([0, np.log(3)], requires_grad=True)
Sigmoid()(a).sum().backward()
assert np.allclose(a.grad.numpy(), [0.25, 0.1875])
a.grad
# %%
class ScaleAndShift(mr.Op):
    def forward(self, x, scale, bias):
        self.x, self.scale = x, scale
        return x * scale + bias

    def backward(self, dy):
        raise NotImplementedError  # your code goes here


mr.exercises.check("broadcasting", ScaleAndShift)
# %%
class MatMul(mr.Op):
    def forward(self, x, w):
        self.x, self.w = x, w
        return x @ w

    def backward(self, dy):
        raise NotImplementedError  # your code goes here


mr.exercises.check("matmul", MatMul)
# %%
class SoftmaxCrossEntropy(mr.Op):
    def forward(self, z, targets):
        e = np.exp(z - z.max(axis=1, keepdims=True))
        self.p, self.targets = e / e.sum(axis=1, keepdims=True), targets
        return -np.log(self.p[np.arange(len(z)), targets]).mean()

    def backward(self, dloss):
        raise NotImplementedError  # your code goes here


mr.exercises.check("softmax_cross_entropy", SoftmaxCrossEntropy)
# %%
class Embedding(mr.Op):
    def forward(self, table, ids):
        self.shape, self.ids = table.shape, ids
        return table[ids]

    def backward(self, dy):
        raise NotImplementedError  # your code goes here


mr.exercises.check("embedding", Embedding)
