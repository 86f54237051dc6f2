# %%
import numpy as np

import minirnn as mr
from minirnn import explain
# %%
a = mr.Tensor(3.0, requires_grad=True, name="a")
b = mr.Tensor(5.0, requires_grad=True, name="b")
p = a * b
s = p + b
L = s**2
p.name, s.name, L.name = "p", "s", "L"
L
# %%
explain.graph(L)
# %%
explain.source(mr.ops.arithmetic.Multiply)
# %%
L.backward()
assert (a.grad.item(), b.grad.item()) == (200, 160)


def loss(a, b):
    return (a * b + b) ** 2


nudge = 1e-6
print("backward:", a.grad.item(), b.grad.item())
print("nudging: ", (loss(3 + nudge, 5) - 400) / nudge, (loss(3, 5 + nudge) - 400) / nudge)
# %%
def back_through_L(d):  # L = p + q
    d["p"] += d["L"]
    d["q"] += d["L"]


def back_through_q(d):  # q = 2 p
    d["p"] += 2 * d["q"]


def back_through_p(d):  # p = 3 x
    d["x"] += 3 * d["p"]


def dx(*order):
    d = {"L": 1, "q": 0, "p": 0, "x": 0}
    for line in order:
        line(d)
    return d["x"]
# %%
too_early = dx(back_through_L, back_through_p, back_through_q)
in_reverse = dx(back_through_L, back_through_q, back_through_p)
assert (too_early, in_reverse) == (3, 9)
print(f"p before q: {too_early}.  q before p: {in_reverse}.")
# %%
explain.source(mr.tensor.backward.history, "return sorted")
# %%
x = mr.Tensor(1.0, requires_grad=True)
(3 * x).backward()
(4 * x).backward()
assert x.grad.item() == 7
x.grad = None  # this is what an optimiser's zero_grad() does
# %%
def slopes(a, b):
    p = a * b
    q = np.tanh(p)
    raise NotImplementedError  # your code goes here


mr.exercises.check("chain_rule", slopes)
# %%
def backward(nodes):
    gradients = [0.0] * len(nodes)
    raise NotImplementedError  # your code goes here


mr.exercises.check("tiny_backward", backward)
