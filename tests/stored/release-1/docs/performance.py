# %%
import numpy as np

import minirnn as mr

layer = mr.layers.LSTM(8, 16)
x = np.random.default_rng(0).standard_normal((4, 20, 8), np.float32)

with mr.fused():
    layer(x).sum().backward()

print(mr.fuse.source(mr.ops.cells.LSTM))  # the generated loops; device="cuda" gives the C++
