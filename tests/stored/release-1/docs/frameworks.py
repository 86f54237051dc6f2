# %%
import numpy as np

import minirnn as mr

rng = np.random.default_rng(0)
shapes = {"weight_ih_l0": (12, 3), "weight_hh_l0": (12, 4), "bias_ih_l0": (12,), "bias_hh_l0": (12,)}
weights = {f"encoder.{name}": rng.normal(size=shape) for name, shape in shapes.items()}

gru = mr.interop.from_torch(weights, name="encoder", time_major=False)
x = rng.normal(size=(2, 5, 3))
assert gru(x, lengths=[5, 2]).shape == (2, 5, 4)
# %%
lstm = mr.layers.LSTM(3, 4, num_layers=2, bidirectional=True, return_sequences=True)
mr.interop.to_onnx(lstm, "lstm.onnx")
assert np.allclose(mr.interop.from_onnx("lstm.onnx")(x).numpy(), lstm(x).numpy(), atol=1e-6)
# %% peers
import onnxruntime
import torch

x = x.astype("float32")
for y in (
    onnxruntime.InferenceSession("lstm.onnx").run(["y"], {"x": x})[0],
    mr.interop.to_torch(lstm)(torch.from_numpy(x))[0].detach(),
    mr.interop.to_keras(lstm)(x),
):
    assert np.allclose(y, lstm(x).numpy(), atol=2e-5)
# %%
T, B, I, H = 5, 2, 3, 4
xs, zeros = rng.normal(size=(T, B, I)), np.zeros((1, 1, B, H))
w0 = mr.Tensor(rng.normal(size=(1, 4, H, I + H)), requires_grad=True)

dxs, dh0, dc0, dw0 = mr.interop.nnabla.lstm_backward([np.ones((T, B, H)), zeros, zeros, xs, zeros, zeros, w0])
penalty = ((dxs * dxs).sum().sqrt() - 1) ** 2
penalty.backward()
assert w0.grad.shape == w0.shape
