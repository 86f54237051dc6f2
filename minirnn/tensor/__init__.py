"""The engine. Read `tensor.py`, then `op.py`, then `backward.py`."""

from minirnn.tensor.devices import Array, array_module
from minirnn.tensor.mode import no_grad
from minirnn.tensor.op import Op
from minirnn.tensor.random import manual_seed
from minirnn.tensor.rerun import grad
from minirnn.tensor.tensor import Tensor, TensorLike

__all__ = ["Array", "Op", "Tensor", "TensorLike", "array_module", "grad", "manual_seed", "no_grad"]
