"""Exponential gates that don't overflow

    c = exp(log_f[t]) * c_prev + exp(a_i[t]) * g[t]
    n = exp(log_f[t]) * n_prev + exp(a_i[t])              mean[t] = c / n

c and n start at 0. All the arguments, and the result, are (T, H). The code below is right on paper, but
a_i may be as large as 1000 or as small as -1000, and then it returns NaN. Make it work for those too.
"""

import numpy as np


def running_mean(a_i, log_f, g):
    c, n, means = 0, 0, []
    # begin solution
    # starter: for t in range(len(g)):
    # starter:     i, f = np.exp(a_i[t]), np.exp(log_f[t])
    m = -np.inf
    for t in range(len(g)):
        log_old = log_f[t] + m
        m = np.maximum(log_old, a_i[t])
        i, f = np.exp(a_i[t] - m), np.exp(log_old - m)
        # end solution
        c, n = f * c + i * g[t], f * n + i
        means.append(c / n)
    return np.array(means)


# begin checks

HINTS = [
    "Carry a third value, m, and let c and n stand for the true ones divided by exp(m).",
    "The new m is the larger of log_f[t] + m and a_i[t]. The forget gate needs the old m as well as the new one.",
    "At the start there is no weight at all, and the logarithm of 0 is -np.inf.",
]


def check(answer, test):
    T, H = test.sizes(2)
    a_i, log_f, g = test.normal(T, H), test.normal(T, H), test.normal(T, H)
    jumps = 1000 * (-1) ** np.arange(T)[:, None]
    cases = {"large a_i": 1000, "small a_i": -1000, "a_i that jumps": jumps}
    cases["units that differ"] = 1000 * (-1) ** np.arange(H)
    for label, offset in cases.items():
        with np.errstate(all="ignore"):
            got = test.call(answer.running_mean, a_i + offset, log_f, g)
        test.equal(label, got, running_mean(a_i + offset, log_f, g))
