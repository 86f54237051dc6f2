"""The cost of a small op, peak memory, and how time grows with the length."""

import tracemalloc
from contextlib import nullcontext

import numpy as np
import torch
from speed import ours
from timing import race

import minirnn as mr

WAYS = {"plain": nullcontext, "fused": mr.fused}


def lstm(T, B, H, how, time_major=True):
    rng, lead = np.random.default_rng(0), (T, B) if time_major else (B, T)
    x, dy = rng.standard_normal((*lead, H // 2), np.float32), rng.standard_normal((*lead, H), np.float32)
    return ours(mr.layers.LSTM(H // 2, H, return_sequences=True, time_major=time_major), x, dy, None, how, "cpu")


def small_ops():
    values = np.random.default_rng(0).standard_normal((3, 4, 4), np.float32)

    def chain(a, b, dy, op, length):
        def run():
            a.grad = b.grad = None
            y = a
            for _ in range(length):
                y = op(y, b)
            y.backward(dy)

        return run

    for name, op in (("a * b", lambda a, b: a * b), ("a @ b", lambda a, b: a @ b), ("tanh", lambda a, b: a.tanh())):
        for length in (1, 20):
            runs = {
                "ours": chain(*[mr.Tensor(v, k < 2) for k, v in enumerate(values)], op, length),
                "torch": chain(*[torch.tensor(v, requires_grad=k < 2) for k, v in enumerate(values)], op, length),
            }
            times = race(runs, 5)
            each, ratio = 1e6 * times["ours"] / length, times["ours"] / times["torch"]
            print(f"{name} on (4, 4), chain of {length}: {each:.1f} us an op, {ratio:.2f} of PyTorch's time")


def memory(T=100, B=64, H=128):
    for name, how in WAYS.items():
        for time_major in (True, False):
            run = lstm(T, B, H, how, time_major=time_major)
            run()
            tracemalloc.start()
            run()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"Peak, {name}, time_major={time_major}: {peak / (4 * T * B * H):.1f} T B H floats")


def growth(B=32, H=128):
    for name, how in WAYS.items():
        times = race({T: lstm(T, B, H, how) for T in (100, 1000)}, 7)
        print(f"T = 1000 over T = 100, {name}: {times[1000] / times[100]:.1f}")


if __name__ == "__main__":
    for measure in (small_ops, memory, growth):
        measure()
