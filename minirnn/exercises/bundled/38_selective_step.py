"""A selective step

This is the selective state space with one state for each channel, and with k = q = 1. Every value is (B, H),
but for the vector log_rate, which is (H,).

    delta = log(1 + exp(a_delta))        rate = exp(log_rate)
    keep = exp(-delta * rate)            h = keep * h_prev + delta * v

The slope of log(1 + exp(a)) is sigmoid(a). Hand the gradients of a_delta and v to
step.input_backward(delta=..., v=...). Hand that of log_rate to step.vector_backward(log_rate=...) as a
(B, H) array; the scan sums over the rows. Return dh_prev.
"""

import numpy as np

import minirnn as mr


class Selective(mr.Cell):
    gates = ("delta", "v")
    vectors = ("log_rate",)
    has_u = False

    def forward(self, step, h_prev):
        a_delta, v = step.input()
        delta, rate = np.log1p(np.exp(a_delta)), np.exp(step.vector("log_rate"))
        keep = np.exp(-delta * rate)
        step.save(a_delta=a_delta, delta=delta, keep=keep, v=v, h_prev=h_prev)
        return keep * h_prev + delta * v

    def backward(self, step, dh):
        a_delta, delta, keep, v, h_prev = step.load("a_delta", "delta", "keep", "v", "h_prev")
        rate = np.exp(step.vector("log_rate"))
        # begin solution
        dlog_keep = dh * h_prev * keep
        ddelta = dh * v - dlog_keep * rate
        step.input_backward(delta=ddelta * mr.sigmoid(a_delta), v=dh * delta)
        step.vector_backward(log_rate=-dlog_keep * delta * rate)
        return dh * keep
        # end solution


# begin checks

HINTS = [
    "delta is used twice: it sets how much is kept, and how much is written.",
    "exp is its own slope. That brings in a factor of keep, and for log_rate also a factor of rate.",
]


def check(answer, test):
    test.cell(answer.Selective(), Selective())
