"""One step of the delta rule

    error = v - k @ m_prev        m = m_prev + beta * k.T @ error

This is one sequence, with no batch. The key k is a row, (1, N), and so are v and error, (1, H).
m_prev and m are (N, H), and beta is (1, 1). Given dm, return dm_prev, dk, dv and dbeta.
"""

import numpy as np

import minirnn as mr


class DeltaRule(mr.Op):
    def forward(self, m_prev, k, v, beta):
        self.m_prev, self.k, self.beta = m_prev, k, beta
        self.error = v - k @ m_prev
        return m_prev + beta * k.T @ self.error

    def backward(self, dm):
        m_prev, k, beta, error = self.m_prev, self.k, self.beta, self.error
        # begin solution
        derror = beta * k @ dm
        dbeta = k @ dm @ error.T
        dk = beta * error @ dm.T - derror @ m_prev.T
        dm_prev = dm - k.T @ derror
        return dm_prev, dk, derror, dbeta
        # end solution


# begin checks

HINTS = [
    "Undo the second line first, which gives derror. Both lines are matrix products, as in chapter 2.",
    "k and m_prev are each used in both lines, so each gets two terms.",
    "beta multiplies every entry of k.T @ error, so its gradient is a sum. Keep it (1, 1).",
]


def check(answer, test):
    N, H = test.sizes(2)
    beta = test.rng.uniform(0.2, 0.8, (1, 1))
    test.op(answer.DeltaRule, DeltaRule, [test.normal(N, H), test.normal(1, N), test.normal(1, H), beta])
