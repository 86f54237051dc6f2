"""What `checkpoint_every` saves and costs: the peak memory and CPU time of one forward and backward."""

import statistics
import time
import tracemalloc
from contextlib import nullcontext

import numpy as np
from threadpoolctl import threadpool_limits
from timing import print_heading, print_row

import minirnn as mr

T, B, I, H, EVERY, ROUNDS = 2500, 32, 32, 128, 50, 7


def training_pass(kind, way, every):
    mr.manual_seed(0)
    layer = kind(I, H, return_sequences=True, checkpoint_every=every)
    x = np.random.default_rng(0).standard_normal((B, T, I), np.float32)
    dy = np.random.default_rng(1).standard_normal((B, T, H), np.float32)

    def run():
        layer.zero_grad()
        with way():
            layer(x).backward(dy)
        return layer.cells[0].u.grad.numpy()

    return run


def peak(run):
    tracemalloc.start()
    run()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most


def seconds(run):
    start = time.process_time()
    run()
    return time.process_time() - start


def compare(kind, name, way):
    whole, kept = training_pass(kind, way, None), training_pass(kind, way, EVERY)
    du = whole()
    np.testing.assert_allclose(kept(), du, atol=1e-4 * np.abs(du).max(), equal_nan=False)
    memory = peak(whole), peak(kept)
    turns = [(seconds(whole), seconds(kept)) for _ in range(ROUNDS)]
    ratio = statistics.median(second / first for first, second in turns)
    print_row(
        f"{kind.__name__}, {name}",
        *[f"{most / 1e6:.0f}" for most in memory],
        f"{memory[1] / memory[0]:.2f}",
        f"{statistics.median(first for first, _ in turns):.2f}",
        f"{ratio:.2f}",
    )


if __name__ == "__main__":
    print_heading("Layer", "Peak, MB", f"With k = {EVERY}", "Share", "CPU time, s", "With it, times as long")
    with threadpool_limits(1):  # a waiting BLAS thread spins, and that would count as CPU time
        for kind in (mr.layers.LSTM, mr.layers.GRU, mr.layers.RNN):
            for name, way in {"plain": nullcontext, "fused": mr.fused}.items():
                compare(kind, name, way)
