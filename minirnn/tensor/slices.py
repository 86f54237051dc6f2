"""A shortcut for loops over `x[:, t]`, which changes no result. Skip this file on a first reading.

The gradient of one slice is as large as x, and nearly all zeros. Making and adding T of those takes
time T². So from the second slice on, each one's gradient is added straight into x's running sum.
"""

import weakref
from typing import Any

from minirnn.tensor.devices import array_module
from minirnn.tensor.mode import Observer, mode
from minirnn.tensor.op import Node
from minirnn.tensor.tensor import Tensor


def added_in_place(node: Node, doutputs: list[Any], gradients: dict[Tensor, Any], own: dict[Tensor, Any]) -> bool:
    """Take the shortcut through `node` if there is one. `own` points to the sums that no other Tensor shares."""
    add_into = getattr(node.op, "_backward_into", None)
    if add_into is None:
        return False
    (x,), (dy,) = node.inputs, doutputs
    if x not in gradients or isinstance(dy, Tensor) or isinstance(gradients[x], Tensor):
        return False
    if any(type(observer).after_backward is not Observer.after_backward for observer in mode.observers):
        return False  # someone wants to see each op's whole gradient
    if x not in own or own[x]() is not gradients[x]:
        gradients[x] = array_module(gradients[x]).array(gradients[x])
        own[x] = weakref.ref(gradients[x])
    add_into(gradients[x], dy)
    return True
