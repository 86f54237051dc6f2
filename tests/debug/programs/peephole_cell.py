"""A Cell with two states, three gates and a peephole."""

import numpy as np

import minirnn as mr


class Peephole(mr.Cell):
    gates, states, vectors = ("keep", "new", "show"), ("h", "c"), ("peep",)

    def forward(self, step, h_prev, c_prev):
        a_keep, a_new, a_show = step.affine(h_prev)
        peep = step.vector("peep")
        keep = mr.sigmoid(a_keep + peep * c_prev)
        new = np.tanh(a_new)
        show = mr.sigmoid(a_show)
        c = keep * c_prev + (1 - keep) * new
        y = np.tanh(c)
        step.save(keep=keep, new=new, show=show, y=y, c_prev=c_prev, peep=peep)
        return show * y, c

    def backward(self, step, dh, dc):
        keep, new, show, y, c_prev, peep = step.load("keep", "new", "show", "y", "c_prev", "peep")
        dc = dc + dh * show * (1 - y**2)
        da_show = dh * y * show * (1 - show)
        da_new = dc * (1 - keep) * (1 - new**2)
        da_keep = dc * (c_prev - new) * keep * (1 - keep)
        step.vector_backward(peep=da_keep * c_prev)
        dh_prev = step.affine_backward(keep=da_keep, new=da_new, show=da_show)
        dc_prev = dc * keep + da_keep * peep
        return dh_prev, dc_prev


def case(T=4, H=3, dtype="float64"):
    """A cell has no sizes or arrays of its own: whoever runs it picks them."""
    return Peephole(), ()
