# %%
import timeit
from contextlib import nullcontext

import numpy as np

import minirnn as mr
from minirnn import explain


def seconds(function, repeats=5, calls=1):
    function()  # the first call may have something to compile
    return min(timeit.repeat(function, repeat=repeats, number=calls)) / calls
# %%
for size in (1, 100, 10_000, 1_000_000):
    a = np.ones(size, "float32")
    print(f"{size:>9,} numbers: {1e6 * seconds(lambda a=a: a * a, calls=50):8.1f} microseconds")
# %%
explain.source(mr.ops.time_loop.Scan.backward, "dx = ", "dw = ")
# %%
rng = np.random.default_rng(0)
x, da = rng.normal(size=(200, 4, 32)), rng.normal(size=(200, 4, 256))


def step_by_step():
    return sum(x[t].T @ da[t] for t in range(200))


def all_at_once():
    return x.reshape(800, 32).T @ da.reshape(800, 256)


assert np.allclose(step_by_step(), all_at_once())
print(f"step by step: {1000 * seconds(step_by_step):.2f} ms, all at once: {1000 * seconds(all_at_once):.2f} ms")
# %%
class Note:
    def __init__(self, code):
        self.code = code

    def __add__(self, other):
        return Note(f"({self.code} + {other.code})")

    def __mul__(self, other):
        return Note(f"({self.code} * {other.code})")


def new_cell_state(f, c_prev, i, g):
    return f * c_prev + i * g


assert new_cell_state(0.5, 4, 1, 3) == 5
code = new_cell_state(Note("f[j]"), Note("c_prev[j]"), Note("i[j]"), Note("g[j]")).code
assert code == "((f[j] * c_prev[j]) + (i[j] * g[j]))"
print(f"for j in range(H):\n    c[j] = {code}")
# %%
print(mr.fuse.source(mr.ops.cells.LSTM()))
# %%
def gradient(layer, x, how=nullcontext, unrolled=False):
    cell = layer.cells[0]
    with how():
        y, _, _ = mr.ops.lstm(x, None, None, cell.w, cell.u, cell.b, unrolled=unrolled)
        return mr.grad(y.sum(), cell.u)[0].numpy()


ways = {"unrolled": {"unrolled": True}, "plain scan": {}}
if mr.fuse.available():
    ways["fused"] = {"how": mr.fused}
else:
    print("Numba is not installed, so there are no fused timings.")

mr.manual_seed(0)
for B, H in ((2, 16), (64, 256)):
    layer, inputs = mr.layers.LSTM(H // 2, H), rng.normal(size=(B, 50, H // 2)).astype("float32")
    for name, options in ways.items():
        assert np.allclose(gradient(layer, inputs, **options), gradient(layer, inputs), atol=1e-3)
        time = seconds(lambda layer=layer, inputs=inputs, options=options: gradient(layer, inputs, **options))
        print(f"B = {B:2}, H = {H:3}, {name:>10}: {1000 * time:6.1f} ms")
# %%
source = mr.fuse.source(mr.ops.cells.RNN(), device="cuda")
print(source[source.index("// Buffers") :])
# %%
on_cpu = gradient(layer, inputs)
try:
    layer.to("cuda")
except (ImportError, RuntimeError):
    print("There is no GPU here, or no CuPy, so this comparison was skipped.")
else:
    on_gpu = gradient(layer, mr.Tensor(inputs, device="cuda"), mr.fused)
    assert np.allclose(on_gpu, on_cpu, atol=1e-3)
    print("The GPU gives the same gradient.")
# %%
def lstm_kernel(a, c_prev, row, j):
    H = c_prev.shape[1]
    raise NotImplementedError  # your code goes here


mr.exercises.check("kernel", lstm_kernel)
