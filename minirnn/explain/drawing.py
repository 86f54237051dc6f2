"""Drawing the graph behind a Tensor."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minirnn.check.anomaly import op_name
from minirnn.explain.figures import BLUE, GREY, ORANGE, figure, literal
from minirnn.explain.lines import on_host
from minirnn.tensor import Tensor, grad
from minirnn.tensor.backward import history
from minirnn.tensor.mode import switched

MOST_OPS = 60
WIDTH, HEIGHT = 1.75, 1.0  # inches for each box, with its margins


@dataclass(eq=False)
class _Box:
    """A leaf, or an op with one of its outputs. A box with no lines is a bend in a long edge."""

    lines: list[tuple[str, str]] = field(default_factory=list)  # text and colour
    sources: list["_Box"] = field(default_factory=list)
    leaf: bool = False
    x: float = 0.0


def graph(output: Tensor) -> Any:
    """Draw `output` and all that it was computed from, with shapes and values, as a Matplotlib figure.

    If `output` is one number, each box also has the gradient, worked out here with no change to any
    `.grad`. So call this before `backward()`, which frees the graph.
    """
    if not isinstance(output, Tensor):
        raise TypeError(f"graph: expected a Tensor, got {type(output).__name__}.")
    nodes = history([output])
    shown = nodes[:MOST_OPS]
    tensors = list(dict.fromkeys([output, *[x for node in shown for x in node.inputs if isinstance(x, Tensor)]]))
    wanted = [x for x in tensors if x.requires_grad and output.size == 1]
    with switched("observers", ()):
        gradients = dict(zip(wanted, grad(output, wanted) if wanted else (), strict=True))

    boxes = {x: _Box(_lines(x, gradients.get(x)), leaf=x.node is None) for x in tensors}
    for x, box in boxes.items():
        for source, array in zip(x.node.inputs, x.node.input_arrays, strict=True) if x.node in shown and x.node else ():
            if isinstance(source, Tensor):
                box.sources.append(boxes[source])
            elif source is not None:
                value = on_host(array)
                text = f"mask {value.shape}" if value.dtype == bool else _summary(value)
                box.sources.append(_Box([(text, GREY)], leaf=True))
    levels = _arrange(boxes[output])

    span = max(box.x for level in levels for box in level) + 1
    fig, (ax,) = figure(max(WIDTH * span, 3), HEIGHT * len(levels) + 0.3)
    ax.set(xlim=(-0.5, span - 0.5), ylim=(-0.5, len(levels) - 0.5))
    ax.set_axis_off()
    if len(nodes) > MOST_OPS:
        ax.set_title(f"The last {MOST_OPS} of {len(nodes)} ops")
    half = 0.09 * max(len(box.lines) for box in boxes.values()) + 0.04
    for y, level in enumerate(levels):
        for box in level:
            _draw(ax, box, y, half)
    return fig


def _lines(x: Tensor, dx: Tensor | None) -> list[tuple[str, str]]:
    op = "" if x.node is None else op_name(x.node.op)
    title = " = ".join(filter(None, [x.name, op])) or ("leaf" if x.requires_grad else "constant")
    lines = [(literal(title[:24]), "black"), (_summary(x.numpy()), BLUE)]
    return lines if dx is None else [*lines, (f"grad {_summary(dx.numpy(), shape=False)}", ORANGE)]


def _summary(array: Any, shape: bool = True) -> str:
    if array.ndim == 0:
        return f"{float(array):.4g}"
    if array.size <= 3:
        text = f"[{', '.join(f'{float(v):.2g}' for v in array.flat)}]"
        shape = shape and array.ndim > 1
    else:
        text = f"norm {np.linalg.norm(array.astype(float).ravel()):.3g}"
    return f"{array.shape} {text}" if shape else text


def _arrange(output: _Box) -> list[list[_Box]]:
    """Put each box one level above the last of its users, with bends so that no edge skips a level."""
    depth, waiting = {output: 0}, [output]
    while waiting:
        box = waiting.pop()
        deeper = [source for source in dict.fromkeys(box.sources) if depth.get(source, 0) <= depth[box]]
        depth |= dict.fromkeys(deeper, depth[box] + 1)
        waiting += deeper

    for box in list(depth):  # a scan has many weights, which fit better in two rows than in one
        leaves = [source for source in dict.fromkeys(box.sources) if source.leaf and depth[source] == depth[box] + 1]
        depth |= dict.fromkeys(leaves[1::2] if len(leaves) > 3 else (), depth[box] + 2)

    levels = [[output]]
    while any(box.sources for box in levels[-1]):
        bends: dict[_Box, _Box] = {}
        users: dict[_Box, list[float]] = {}
        for box in levels[-1]:
            box.sources = [s if depth[s] == len(levels) else bends.setdefault(s, _Box([], [s])) for s in box.sources]
            for source in box.sources:
                users.setdefault(source, []).append(box.x)
        level, x = sorted(users, key=lambda box: np.mean(users[box])), 0.0
        for box in level:  # side by side, in the order of their users, and centred above them
            room = 1 if box.lines else 0.2
            box.x, x = x + room / 2, x + room
        shift = np.mean([np.mean(users[box]) - box.x for box in level])
        for box in level:
            box.x += float(shift)
        levels.append(level)
    left = min(box.x for level in levels for box in level)
    for box in (box for level in levels for box in level):
        box.x -= left
    return levels


def _draw(ax: Any, box: _Box, y: int, half: float) -> None:
    """Every box and bend reaches `half` above and below its level, so edges slant only where there are no boxes."""

    def edge(start: tuple[float, float], end: tuple[float, float]) -> None:
        style = {"arrowstyle": "-|>" if box.lines else "-", "color": GREY, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", end, start, arrowprops=style)

    if box.lines:
        xs, ys = box.x + 0.46 * np.array([-1, 1, 1, -1]), y + half * np.array([-1, -1, 1, 1])
        ax.fill(xs, ys, facecolor="white" if box.leaf else "#eef4fc", edgecolor=GREY, linewidth=0.8)
    else:
        edge((box.x, y + half), (box.x, y - half))
    for k, (text, colour) in enumerate(box.lines):
        offset = 0.18 * ((len(box.lines) - 1) / 2 - k)
        ax.text(box.x, y + offset, text, color=colour, ha="center", va="center", fontsize=8.5)
    sources = sorted(box.sources, key=lambda source: source.x)
    for k, source in enumerate(sources):
        spread = 0.6 * ((k + 0.5) / len(sources) - 0.5) if box.lines else 0
        edge((source.x, y + 1 - half), (box.x + spread, y + half))
