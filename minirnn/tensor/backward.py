"""The backward pass: the chain rule, applied to the graph from the loss back to the leaves.

A Tensor that was used twice affects the loss along two routes, so its gradient is the sum of two
terms. That sum must be complete before it is passed further back. Going through the ops in the
reverse of the order in which they ran guarantees this: whatever used a Tensor ran after it was made.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from minirnn.tensor import checks, slices, writes
from minirnn.tensor.devices import read_only
from minirnn.tensor.mode import mode
from minirnn.tensor.op import Node, as_tuple, run
from minirnn.tensor.tensor import Tensor, TensorLike


def backward(output: Tensor, doutput: TensorLike, retain_graph: bool) -> None:
    """`Tensor.backward`. No `.grad` changes until the whole pass has succeeded."""
    if not output.requires_grad:
        raise RuntimeError(
            "backward: this Tensor has no graph behind it. Give one of its sources requires_grad=True, "
            "and compute it outside no_grad()."
        )
    nodes = history([output])
    gradients = {output: checks.first_gradient("backward", output, doutput).data}
    backpropagate(nodes, gradients, run_backward)
    checks.all_or_nothing(add_to_grads, gradients, None if retain_graph else output.node)
    if not retain_graph:
        for node in nodes:
            node.free()


def add_to_grads(gradients: dict[Tensor, Any]) -> None:
    for x, dx in gradients.items():
        if x.node is None or x.retains_grad:
            x.grad = Tensor(dx if x.grad is None else x.grad.data + dx, dtype=x.data.dtype)


def backpropagate(
    nodes: list[Node], gradients: dict[Tensor, Any], go_back: Callable[..., list[Any]], keep: Container[Tensor] = ()
) -> None:
    """Take `gradients`, which starts with the outputs' gradients, back through `nodes`."""
    own_sums: dict[Tensor, Any] = {}
    for node in nodes:
        doutputs = []
        for reference, array in zip(node.outputs, node.output_arrays, strict=True):
            y = reference()
            if y is None or y not in gradients:  # the loss doesn't depend on this output
                doutputs.append(np.zeros_like(array))
            else:  # its sum is complete, and is dropped once used, unless someone asked to see it
                doutputs.append(gradients[y] if y.retains_grad or y in keep else gradients.pop(y))

        if slices.added_in_place(node, doutputs, gradients, own_sums):  # a shortcut for x[:, t]
            continue
        dinputs = go_back(node, doutputs)
        writes.check_node(node)
        for k, x in node.sources:  # not +=, since two Tensors may share one gradient array
            gradients[x] = gradients[x] + dinputs[k] if x in gradients else dinputs[k]
        for observer in mode.observers:
            observer.after_backward(node, doutputs, dinputs)


def run_backward(node: Node, doutputs: list[Any]) -> list[Any]:
    """Go back through one op. What it is given is read-only, since another op may be given the same array."""
    return checks.input_gradients(node, as_tuple(run(node.op, "backward", [read_only(dy) for dy in doutputs])))


def history(outputs: Sequence[Tensor]) -> list[Node]:
    """Return every node behind `outputs`, latest first. A loop, not recursion: RNN graphs are deep."""
    found: set[Node] = set()
    waiting = [y.node for y in outputs]
    while waiting:
        node = waiting.pop()
        if node is None or node in found:
            continue
        if node.freed:
            raise RuntimeError(
                f"The graph through {node.name} was freed by an earlier backward(). To go through it twice, pass "
                "retain_graph=True the first time. If this is a state carried over from the last batch, detach() it."
            )
        found.add(node)
        waiting += [x.node for _, x in node.sources]
    return sorted(found, key=lambda node: node.time, reverse=True)
