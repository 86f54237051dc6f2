# %%
import numpy as np

import minirnn as mr

layer = mr.layers.LSTM(input_size=2, hidden_size=3)
x = np.random.default_rng(0).normal(size=(4, 5, 2))  # batch, time, features

with mr.trace() as trace:
    layer(x, lengths=[5, 3, 4, 1]).sum().backward()
trace.save("stepper.html")  # the picture above; in Jupyter, just show `trace`

print(mr.gradcheck(layer, [x]))  # against finite differences
print(mr.diagnose(mr.ops.cells.LSTM))  # give it your own cell, and it names your mistake
