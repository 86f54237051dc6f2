"""An LSTM that normalises each gate and its cell state: as a Cell, and as the Python loop that PyTorch needs."""

import numpy as np
import torch

import minirnn as mr

EPSILON = 1e-5


def normalise(a):
    spread = np.sqrt(a.var(axis=1, keepdims=True) + EPSILON)
    return (a - a.mean(axis=1, keepdims=True)) / spread, spread


def normalise_backward(dn, n, spread):
    return (dn - dn.mean(axis=1, keepdims=True) - n * (dn * n).mean(axis=1, keepdims=True)) / spread


class LayerNormLSTM(mr.Cell):
    gates, states = ("i", "f", "g", "o"), ("h", "c")
    vectors = (*[f"gain_{name}" for name in "ifgoc"], *[f"shift_{name}" for name in "ifgoc"])

    def initial_weights(self, H, rng):
        return {f"gain_{name}": 1 for name in "ifgoc"} | {"shift_f": 1}

    def forward(self, step, h_prev, c_prev):
        def norm(name, a):
            n, spread = normalise(a)
            step.save(**{f"n_{name}": n, f"spread_{name}": spread})
            return step.vector(f"gain_{name}") * n + step.vector(f"shift_{name}")

        a_i, a_f, a_g, a_o = map(norm, self.gates, step.affine(h_prev))
        i, f, g, o = mr.sigmoid(a_i), mr.sigmoid(a_f), np.tanh(a_g), mr.sigmoid(a_o)
        c = f * c_prev + i * g
        tanh_c = np.tanh(norm("c", c))
        step.save(i=i, f=f, g=g, o=o, c_prev=c_prev, tanh_c=tanh_c)
        return o * tanh_c, c

    def backward(self, step, dh, dc):
        def norm_backward(name, dy):
            n, spread = step.load(f"n_{name}", f"spread_{name}")
            step.vector_backward(**{f"gain_{name}": dy * n, f"shift_{name}": dy})
            return normalise_backward(dy * step.vector(f"gain_{name}"), n, spread)

        i, f, g, o, c_prev, tanh_c = step.load("i", "f", "g", "o", "c_prev", "tanh_c")
        dc = dc + norm_backward("c", dh * o * (1 - tanh_c * tanh_c))
        dh_prev = step.affine_backward(
            i=norm_backward("i", dc * g * i * (1 - i)),
            f=norm_backward("f", dc * c_prev * f * (1 - f)),
            g=norm_backward("g", dc * i * (1 - g * g)),
            o=norm_backward("o", dh * tanh_c * o * (1 - o)),
        )
        return dh_prev, dc * f


class TorchLayerNormLSTM(torch.nn.Module):
    """It takes its weights from one of our layers. x w is taken out of the loop, and one call normalises all gates."""

    def __init__(self, layer):
        super().__init__()
        weights = (torch.nn.Parameter(torch.tensor(p.numpy())) for p in layer.parameters())
        self.w, self.u, self.b, self.vectors = weights

    def forward(self, x):
        B, H, layer_norm = x.shape[1], len(self.u), torch.nn.functional.layer_norm
        gains, gain_c, shifts, shift_c = (part.squeeze() for part in self.vectors.split([4, 1, 4, 1]))
        h, c, outputs = torch.zeros(B, H), torch.zeros(B, H), []
        for p in x @ self.w + self.b:
            n = layer_norm(torch.addmm(p, h, self.u).view(B, 4, H), [H], eps=EPSILON)
            a_i, a_f, a_g, a_o = torch.addcmul(shifts, n, gains).unbind(1)
            c = a_f.sigmoid() * c + a_i.sigmoid() * a_g.tanh()
            h = a_o.sigmoid() * layer_norm(c, [H], gain_c, shift_c, EPSILON).tanh()
            outputs.append(h)
        return torch.stack(outputs), (h, c)
