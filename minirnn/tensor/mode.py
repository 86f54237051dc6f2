"""The engine's switches, and its one hook. Each thread has its own."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from minirnn.tensor.op import Node, Op
    from minirnn.tensor.tensor import Tensor


class Observer:
    """Is told about every op that runs. Tracing, fusing and anomaly detection all plug in here."""

    def before_module(self, module: Any) -> None:
        """A layer is about to be called."""

    def watch(self, scan: Any) -> Any:
        """Return the cell for `scan` to run: `scan.running` itself, or something that wraps it."""
        return scan.running

    def backend(self, scan: Any) -> Any:
        """Return another op to run in place of the plain `scan`, or None. See ops/backend.py."""

    def before_forward(self, op: Op) -> None:
        """`op` is about to run."""

    def after_forward(self, op: Op, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        """`op` has turned `inputs`, as its caller gave them, into `outputs`."""

    def leaves_graph(self, tensor: Tensor) -> None:
        """NumPy has taken `tensor`, which needs a gradient, as a plain array."""

    def after_backward(self, node: Node, doutputs: Sequence[Any], dinputs: Sequence[Any]) -> None:
        """`node.op` has turned its outputs' gradients into its inputs' gradients."""


class Mode(threading.local):
    recording = True  # do ops add nodes to the graph?
    rerunning = False  # is an op's own code running on Tensors? See rerun.py.
    observers: tuple[Observer, ...] = ()


mode = Mode()


@contextmanager
def switched(name: str, value: object) -> Iterator[None]:
    """Set one switch for the length of a `with` block."""
    before = getattr(mode, name)
    setattr(mode, name, value)
    try:
        yield
    finally:
        setattr(mode, name, before)


@contextmanager
def no_grad() -> Iterator[None]:
    """Inside this block, ops record no graph and keep nothing for a backward pass."""
    with switched("recording", False):
        yield


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    with switched("observers", (*mode.observers, observer)):
        yield
