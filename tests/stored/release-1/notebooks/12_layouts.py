# %%
import numpy as np

import minirnn as mr
from minirnn import explain
from minirnn.interop import nnabla, tf
# %%
rng = np.random.default_rng(0)
T, B, I, H = 4, 2, 3, 5
x, h0, c0 = rng.normal(size=(T, B, I)), rng.normal(size=(B, H)), rng.normal(size=(B, H))
w, u, b = rng.normal(size=(I, 4 * H)), rng.normal(size=(H, 4 * H)), rng.normal(size=4 * H)
stacked, no_peepholes = np.vstack([w, u]), [np.zeros(H)] * 3


def swap_f_and_g(blocks):
    i, f, g, o = np.split(blocks, 4, axis=-1)
    return np.concatenate([i, g, f, o], axis=-1)


def block_lstm(w, b):  # it returns seven sequences, of which the last is h
    return tf.block_lstm(T, x, c0, h0, w, *no_peepholes, b, forget_bias=0, cell_clip=0)[6]


def block_lstm_v2(w, b):
    return tf.block_lstm_v2(T, x, c0, h0, w, *no_peepholes, b)[6]


keras = mr.ops.lstm(x, h0, c0, w, u, b, time_major=True, return_sequences=True)[0].numpy()
in_pytorch = {"weight_ih_l0": w.T, "weight_hh_l0": u.T, "bias_ih_l0": b / 4, "bias_hh_l0": 3 * b / 4}
flat = np.concatenate([w.T.ravel(), u.T.ravel(), np.zeros(4 * H), b])
in_nnabla = {"weight_l0": stacked.T.reshape(1, 4, H, I + H), "bias": b.reshape(1, 1, 4, H)}

outputs = {
    "PyTorch": mr.interop.from_torch(in_pytorch)(x, (h0, c0)),
    "BlockLSTM": block_lstm(swap_f_and_g(stacked), swap_f_and_g(b)),
    "BlockLSTMV2": block_lstm_v2(stacked, b),
    "cuDNN": mr.interop.singa.rnn(x, h0[None], c0[None], flat, hidden_size=H, return_sequences=True),
    "nnabla": nnabla.lstm(x, h0[None, None], c0[None, None], **in_nnabla)[0],
}
for name, y in outputs.items():
    assert np.allclose(y.numpy(), keras)
    print(f"{name:>12} agrees with Keras")
# %%
for label, bias in (("zero bias", 0 * b), ("random bias", b)):
    difference = np.abs(block_lstm(swap_f_and_g(stacked), bias).numpy() - block_lstm_v2(stacked, bias).numpy()).max()
    assert (difference < 1e-12) == (label == "zero bias")
    print(f"{label}: the outputs differ by {difference:.2f}")
# %%
class Mismatched(mr.Op):
    def forward(self, x, h0, w, b):
        self.arguments = len(x), x, c0, h0, w, *no_peepholes, b
        self.outputs = [y.numpy() for y in tf.block_lstm_v2(*self.arguments)]
        return self.outputs[6]

    def backward(self, dh):
        backward = tf.block_lstm_grad  # it should be tf.block_lstm_grad_v2
        dx, _, dh0, dw, _, _, _, db = backward(*self.arguments, *self.outputs, 0 * dh, dh, use_peephole=False)
        return dx.numpy(), dh0.numpy(), dw.numpy(), db.numpy()


report = mr.gradcheck(Mismatched, [x[:1], h0, stacked, b])
assert not report.ok
report
# %%
def bias_gradient(function, steps, weights, bias):
    bias = mr.Tensor(bias, requires_grad=True)
    return mr.grad(function(x[:steps], h0, weights, bias).sum(), bias)[0].numpy()


def v1(x, h0, w, b):
    return tf.block_lstm(len(x), x, c0, h0, w, *no_peepholes, b, forget_bias=0, cell_clip=0)[6]


def v2(x, h0, w, b):
    return tf.block_lstm_v2(len(x), x, c0, h0, w, *no_peepholes, b)[6]


for steps in (1, T):
    right, wrong = (bias_gradient(function, steps, stacked, b) for function in (v2, Mismatched()))
    assert np.allclose(swap_f_and_g(wrong), right) == (steps == 1)
    print(f"{steps} step(s): after swapping f and g back, db is off by {np.abs(swap_f_and_g(wrong) - right).max():.3f}")
# %%
first_version = bias_gradient(v1, 1, swap_f_and_g(stacked), swap_f_and_g(b))
correct, mismatched = (bias_gradient(function, 1, stacked, b) for function in (v2, Mismatched()))

print("Compared as they are:  mismatched", np.allclose(mismatched, first_version), end=", ")
print("correct", np.allclose(correct, first_version))
print("Put in the same order: mismatched", np.allclose(swap_f_and_g(mismatched), first_version), end=", ")
print("correct", np.allclose(swap_f_and_g(correct), first_version))
assert np.allclose(mismatched, first_version) and not np.allclose(correct, first_version)
assert np.allclose(swap_f_and_g(correct), first_version)
# %%
explain.source(tf.icfo_to_ifco)
# %%
def from_onnx(W, R, B):
    raise NotImplementedError  # your code goes here


mr.exercises.check("gate_order", from_onnx)
