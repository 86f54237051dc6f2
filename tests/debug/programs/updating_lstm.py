"""An object whose backward updates its weights. It joins [h, x], ties the input gate to f, and has no tanh on c."""

import numpy as np


def sig(v):
    return 1.0 / (1.0 + np.exp(-v))


def sig_slope(s):
    return s * (1 - s)


class Memory:
    def __init__(self, n_in, n_hid, rng, dtype, rate=0.1):
        self.n_hid, self.rate = n_hid, rate
        self.Wf, self.Wg, self.Wo = (rng.normal(0, n_hid**-0.5, (n_hid, n_hid + n_in)).astype(dtype) for _ in range(3))
        self.bf = np.ones((n_hid, 1), dtype)

    def forward(self, seq):
        h = np.zeros_like(self.bf)
        self.cs, self.notes, out = [np.zeros_like(self.bf)], [], []
        for x in seq:
            hx = np.vstack((h, x))
            f = sig(np.dot(self.Wf, hx) + self.bf)
            g = np.tanh(np.dot(self.Wg, hx))
            o = sig(np.dot(self.Wo, hx))
            c = f * self.cs[-1] + (1 - f) * g
            h = o * c
            self.cs.append(c)
            self.notes.append({"hx": hx, "f": f, "g": g, "o": o})
            out.append(h)
        return np.stack(out)

    def backward(self, top):
        gWf, gWg, gWo = np.zeros_like(self.Wf), np.zeros_like(self.Wg), np.zeros_like(self.Wo)
        gbf, gh_next, gc_next = np.zeros_like(self.bf), np.zeros_like(self.bf), np.zeros_like(self.bf)
        gseq = []
        for t in reversed(range(len(top))):
            note = self.notes[t]
            hx, f, g, o = note["hx"], note["f"], note["g"], note["o"]
            gh = top[t] + gh_next
            gc = gh * o + gc_next
            go = gh * self.cs[t + 1] * sig_slope(o)
            gg = gc * (1 - f) * (1 - g**2)
            gf = gc * (self.cs[t] - g) * sig_slope(f)
            gWf += np.dot(gf, hx.T)
            gWg += np.dot(gg, hx.T)
            gWo += np.dot(go, hx.T)
            gbf += gf
            ghx = np.dot(self.Wf.T, gf) + np.dot(self.Wg.T, gg) + np.dot(self.Wo.T, go)
            gseq.insert(0, ghx[self.n_hid :])
            gh_next = ghx[: self.n_hid]
            gc_next = gc * f
        self.Wf -= self.rate * gWf
        self.Wg -= self.rate * gWg
        self.Wo -= self.rate * gWo
        self.bf -= self.rate * gbf
        return np.stack(gseq)


def case(T=4, H=3, dtype="float64", I=2):
    rng = np.random.default_rng(4)
    return Memory(I, H, rng, dtype), (rng.normal(size=(T, I, 1)).astype(dtype),)
