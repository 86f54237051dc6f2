"""A scan by doubling

    h[t] = a[t] * h[t - 1] + b[t], starting from a state of 0

a and b are (T, H). Suppose that row t of a and b stands for the `reach` steps that end at step t, joined
into one. Join it with row t - reach, which stands for the steps just before those, and it stands for twice
as many. The first `reach` rows have nothing before them, and stay as they are.

Write one such round, with no loop, and return the new a and b. `scan` repeats it until b holds every state.
"""

import numpy as np


def double(a, b, reach):
    # begin solution
    new_a, new_b = a.copy(), b.copy()
    new_a[reach:] = a[reach:] * a[:-reach]
    new_b[reach:] = a[reach:] * b[:-reach] + b[reach:]
    return new_a, new_b
    # end solution


def scan(a, b):
    reach = 1
    while reach < len(b):
        a, b = double(a, b, reach)
        reach = 2 * reach
    return b


# begin checks

HINTS = [
    "a[reach:] and a[:-reach] line each row up with the one that is `reach` before it.",
    "The earlier step goes first: a2 * (a1 * h + b1) + b2. What multiplies h, and what is added?",
    "Both results are made from the old a and b, so write them into copies.",
]


def check(answer, test):
    T, H = test.sizes(2)
    a, b = test.normal(T + 4, H), test.normal(T + 4, H)
    a[2, 0] = 0
    for reach in (1, 2, 4):
        new_a, new_b = test.call(answer.double, a, b, reach)
        test.equal("a", new_a, double(a, b, reach)[0])
        test.equal("b", new_b, double(a, b, reach)[1])
    # With one factor everywhere, it makes no difference which row's a is used. It still has to be the old one.
    same = np.full_like(a, 0.5)
    test.equal("b, when every old a is 0.5", test.call(answer.double, same, b, 1)[1], double(same, b, 1)[1])
