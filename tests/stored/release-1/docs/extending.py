# %%
import numpy as np

import minirnn as mr


class Softplus(mr.Op):
    def forward(self, x):
        self.x = x
        return np.log1p(np.exp(x))

    def backward(self, dy):
        return dy * mr.sigmoid(self.x)


y = Softplus()(mr.Tensor([0.0, 1.0], requires_grad=True))
mr.assert_gradients(Softplus, [np.array([0.0, 1.0])], order=2)
# %%
class Leaky(mr.Cell):
    gates = ("g",)  # the blocks of w, u and b
    states = ("h",)  # what is carried; the first is also the output
    vectors = ("rate",)  # further weights, each (H,)

    def forward(self, step, h_prev):
        k = mr.sigmoid(step.vector("rate"))
        g = np.tanh(step.affine(h_prev))
        step.save(k=k, g=g, h_prev=h_prev)
        return h_prev + k * (g - h_prev)

    def backward(self, step, dh):
        k, g, h_prev = step.load("k", "g", "h_prev")
        step.vector_backward(rate=dh * (g - h_prev) * k * (1 - k))
        return dh * (1 - k) + step.affine_backward(g=dh * k * (1 - g * g))


assert mr.diagnose(Leaky, masked=True).ok
assert mr.prove(Leaky).ok

layer = mr.layers.Recurrent(Leaky(), 2, 3, num_layers=2, bidirectional=True)
with mr.fused():
    layer(np.ones((4, 5, 2)), lengths=[5, 1, 0, 3]).sum().backward()
