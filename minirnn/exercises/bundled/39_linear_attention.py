"""Linear attention as a recurrence

    y[t] = the sum, over s from 0 to t, of (q[t] . k[s]) * v[s]

q and k are (T, N), and v and y are (T, H). The sequence arrives in pieces, so you can't look back at earlier
keys and values. All that you have of them is the memory m, which is (N, H) and starts as zeros.

Take in one piece. Return its y, and the memory to hand to the next piece.
"""

import numpy as np


def attend(q, k, v, m):
    # begin solution
    y = np.zeros_like(v)
    for t in range(len(v)):
        m = m + np.outer(k[t], v[t])
        y[t] = q[t] @ m
    return y, m
    # end solution


# begin checks

HINTS = [
    "q[t] is the same in every term, so take it out of the sum. What is left is the memory.",
    "np.outer(k[t], v[t]) is (N, H). The sum includes s = t, so write before you read.",
]


def check(answer, test):
    T, N, H = test.sizes(3)
    q, k, v = test.normal(2 * T, N), test.normal(2 * T, N), test.normal(2 * T, H)
    expected = np.tril(q @ k.T) @ v
    for label, start in (("first piece", 0), ("second piece", T)):
        end = start + T
        y, m = test.call(answer.attend, q[start:end], k[start:end], v[start:end], k[:start].T @ v[:start])
        test.equal(label, y, expected[start:end])
        test.equal("memory", m, k[:end].T @ v[:end])
