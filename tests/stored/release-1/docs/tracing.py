# %%
import numpy as np

import minirnn as mr
from minirnn import explain

layer = mr.layers.LSTM(2, 3, return_sequences=True)
x = np.random.default_rng(0).normal(size=(2, 5, 2))
with mr.trace() as trace:
    layer(x, lengths=[5, 3]).sum().backward()

assert trace["f", 2].shape == (2, 3) and trace["f"].shape == (5, 2, 3)  # one step, or all with time first
assert np.allclose(trace["dh"], trace["dh_output"] + trace["dh_next"])
assert np.allclose(trace.scans[0].shares("u").sum(axis=0), layer.cells[0].u.grad.numpy(), atol=1e-6)
trace.table("f", "dh", "dc", row=1, unit=0).show()
# %%
trace.save("stepper.html")  # one page, which needs no kernel and no network
trace.stepper(start=1, steps=3, rows=2, units=3).save("window.html")
# %%
explain.plot_gradient_norms(trace).savefig("norms.png")
explain.graph(layer(x).sum()).savefig("graph.png")
