"""A tangent through a plain RNN

    h[t] = tanh(x[t] @ w + h[t - 1] @ u + b)

x is (T, B, I), h0 is (B, H), w is (I, H), u is (H, H) and b is (H,).

Let u move along u_dot, and h0 along h0_dot, while the rest stay still. Each tangent has the shape of
its value. Return the final state and its tangent, using one loop that goes forward in time.
"""

import numpy as np


def state_and_tangent(x, h0, w, u, b, h0_dot, u_dot):
    h, h_dot = h0, h0_dot
    # begin solution
    for x_t in x:
        a_dot = h_dot @ u + h @ u_dot
        h = np.tanh(x_t @ w + h @ u + b)
        h_dot = (1 - h**2) * a_dot
    return h, h_dot
    # end solution


# begin checks

HINTS = [
    "Beside each line of forward, write a line for its tangent: first a_dot, and then h_dot.",
    "In h @ u both factors move, so the product's tangent has two terms. Nothing is transposed.",
    "a_dot needs the state from before the step, and the slope of tanh needs the one from after it.",
]


def check(answer, test):
    T, B, I, H = test.sizes(4)
    values = test.normal(T, B, I), test.normal(B, H), test.normal(I, H), test.normal(H, H), test.normal(H)
    h0_dot, u_dot = test.normal(B, H), test.normal(H, H)
    cases = {"h0 moves": (h0_dot, 0 * u_dot), "u moves": (0 * h0_dot, u_dot), "both move": (h0_dot, u_dot)}
    for name, tangents in cases.items():
        expected = state_and_tangent(*values, *tangents)
        test.equal(name, test.call(answer.state_and_tangent, *values, *tangents), expected)
