"""Timing contestants fairly, and printing the results as Markdown tables.

The contestants take turns, round after round, so that a slow spell of the machine hits them all.
Each turn begins with a pause, which lets the last library's worker threads go to sleep.
"""

import statistics
import time

import numpy as np


def race(runs, rounds, wait=lambda: None):
    """The median time of a call, for each contestant."""
    times = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(0.15)
            run()
            wait()
            turn = time.perf_counter()
            while (start := time.perf_counter()) - turn < 0.15:
                run()
                wait()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def check_agreement(runs, atol=1e-4):
    """A race means something only if all are doing the same work."""
    first, *others = (np.array(run().tolist()) for run in runs.values())
    for result in others:
        np.testing.assert_allclose(result, first, atol=atol, equal_nan=False)


def shares_of_pytorch(times):
    return {name: value / times["PyTorch"] for name, value in times.items() if name != "PyTorch"}


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_heading(*titles):
    print()
    print_row(*titles)
    print(f"|{'---|' * len(titles)}")


def print_times(label, times, *further):
    """PyTorch's time in milliseconds, and then the others' as shares of it."""
    shares = [f"{share:.2f}" for share in shares_of_pytorch(times).values()]
    print_row(label, f"{1000 * times['PyTorch']:.4g}", *shares, *further)
