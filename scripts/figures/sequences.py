"""Figures of several steps. Those that show a chapter's example get their numbers by running it."""

from itertools import pairwise

import numpy as np

import minirnn as mr
from scripts.figures.canvas import BLUE, EDGE, GREY, ORANGE, Canvas, number


def unrolled():
    """A recurrent network, unrolled"""
    c = Canvas(214)
    loop = c.layer(44, 100, "cell", 44, 36)
    c.forward((44, 156), loop)
    c.forward(loop, (44, 38))
    c.forward(c.fork(44, 64), (88, 64), (88, 100), loop)
    c.value(44, 168, "x_t")
    c.value(44, 24, "h_t")
    c.text(110, 100, "=", size=20)
    cells = [c.layer(x, 100, "cell", 44, 36) for x in (196, 280, 364)]
    for t, (before, cell) in enumerate(pairwise([(132, 100), *cells])):
        c.forward(before, cell)
        c.forward((cell.x, 156), cell)
        c.forward(cell, (cell.x, 38))
        c.value(cell.x, 168, f"x_{t}")
        c.value(cell.x, 24, f"h_{t}")
        c.value(cell.x - 44, 83, f"h_{{{number(t - 1)}}}")
    c.forward(cells[-1], (412, 100))
    c.note(56, 196, "one cell")
    c.note(276, 196, "each step uses the same w, u and b")
    return c


def through_time():
    """Backpropagation through three steps"""
    w = mr.Tensor([[1.0]], requires_grad=True)
    with mr.trace() as trace:
        y, _ = mr.ops.rnn([[[1.0], [-1.0], [0.5]]], [[0.5]], w, [[0.5]], None, return_sequences=True)
        y.backward(y.numpy() - [[[0.0], [1.0], [-1.0]]])
    c = Canvas(286)
    before = [(10, 190)]
    for t, x in enumerate((104, 228, 352)):
        cell, state = c.layer(x, 190, f"step {t}", 54, 36), c.fork(x, 108, ORANGE)
        c.back(*before, cell)
        c.back(cell, state, width=3)
        c.back(state, c.op(x, 28, f"loss {t}", 56))
        c.back((x, 242), cell)
        c.gradient(x + 7, 66, number(trace["dh_output", t].item()), size=14, anchor="start")
        c.gradient(x + 7, 140, number(trace["dh", t].item()), size=14, anchor="start")
        c.gradient(x - 60, 206, number(trace["dh_prev", t].item()), size=14)
        c.gradient(x + 8, 236, f"dx_{t}", size=14, anchor="start")
        before = [state, (x + 68, 108), (x + 68, 190)]
    c.note(96, 66, "dh_{output}", anchor="end")
    c.note(96, 140, "dh", anchor="end")
    c.note(146, 94, "dh_{next}")
    c.note(50, 174, "dh_{prev}")
    c.note(210, 268, "at each dot, the output's share and the future's are added")
    return c


def vanishing():
    """A gradient that is multiplied by the same factor at every step"""
    c = Canvas(250)
    for y, factor, verdict in ((66, 0.5, "vanishes"), (186, 1.5, "explodes")):
        c.note(210, y - 46, f"with a factor of {factor} at each step, it {verdict}")
        steps = [c.layer(x, y, f"× {factor}", 46, 36) for x in (84, 172, 260, 348)]
        for k, (before, after) in enumerate(pairwise([(10, y), *steps, (412, y)])):
            size = factor ** (4 - k)
            c.back(before, after, width=max(0.6, 2.6 * size))
            c.gradient(40 + 88 * k, y + 34, f"{size:.3g}", size=14)
    return c


def truncation():
    """Truncation carries the state across a window's edge, and cuts the gradient there"""
    c = Canvas(176)
    c.panel(10, 12, 196, 164)
    c.panel(224, 12, 410, 164)
    steps = [c.layer(x, 96, f"step {t}", 52, 36) for t, x in enumerate((52, 154, 266, 368))]
    c.both(steps[0], steps[1])
    c.forward(steps[1], steps[2], aside=4.5)
    c.back((212, 96), steps[2], aside=4.5, head=False)
    c.cut(211, 104)
    c.both(steps[2], steps[3])
    for step, dh in zip(steps, (2, 1, 2, 1), strict=True):
        c.both(step, (step.x, 42))
        c.note(step.x, 29, "loss")
        c.gradient(step.x, 138, f"dh = {dh}", size=14)
    return c


def masked_step():
    """The state and its gradient go round a masked step"""
    c = Canvas(230)
    first, last = c.layer(76, 130, "step 0", 56, 36), c.layer(344, 130, "step 2", 56, 36)
    c.rectangle(210, 130, 56, 36, "none", EDGE, radius=2)
    c.text(210, 130, "step 1", GREY, 14)
    c.both((10, 130), first)
    c.both(first, (148, 130), (148, 70), (272, 70), (272, 130), last)
    c.both(last, (412, 130))
    for step in (first, last):
        c.both((step.x, 190), step)
        c.both(step, (step.x, 42))
        c.value(step.x, 28, "output")
    c.value(76, 204, "x_0")
    c.value(344, 204, "x_2")
    c.value(210, 48, "h_1 = h_0")
    c.gradient(210, 92, "dh_{prev} = dh", size=14)
    c.note(210, 166, "masked")
    c.note(210, 186, "nothing is read, and")
    c.note(210, 204, "no weight gets a gradient")
    return c


def stage(c, x, y, row, colour=BLUE):
    """One sequence, in which padding and the zeros that stand for it are left white."""
    lit = [(0, t) for t, entry in enumerate(row) if entry not in ("pad", 0)]
    return c.grid(x, y, [row], colour, 34, lit=lit)


def around_the_scan():
    """The small ops before and after the scan"""
    c = Canvas(380)
    rows = [["x_0", "pad", "x_2", "x_3"], ["x_3", "x_2", "pad", "x_0"], ["y_3", "y_2", "y_2", "y_0"]]
    rows += [["y_3", "y_2", 0, "y_0"], ["y_0"]]
    stages = [stage(c, 100, 30 + 80 * k, row) for k, row in enumerate(rows)]
    ops = [
        ("reverse time", "if the layer goes backwards"),
        ("scan", "holds the state at a masked step"),
        ("mask outputs", "here with zeros"),
        ("last step", "if only one output is wanted"),
    ]
    for (before, after), (name, remark) in zip(pairwise(stages), ops, strict=True):
        c.both(before, after)
        c.text(184, before.y + 30, name, anchor="start")
        c.note(184, before.y + 49, remark, anchor="start")
    return c


def three_reversals():
    """Three reversals run a padded sequence backwards"""
    x, lengths = mr.Tensor([[[2.0], [4.0], [8.0], [0.0], [0.0]]], requires_grad=True), [3]
    first = mr.ops.reverse_valid(x, lengths=lengths)
    options = {"activation": "relu", "return_sequences": True, "zero_output_for_mask": True}
    y, _ = mr.ops.rnn(first, None, [[1.0]], [[0.5]], None, lengths=lengths, **options)
    second = mr.ops.reverse_valid(y, lengths=lengths)
    third = mr.ops.reverse_time(second)
    gradients = mr.grad(third, [x, first, y, second, third], [np.reshape([9, 9, 1, 2, 4], (1, 5, 1))])

    rows = [["x_0", "x_1", "x_2", "pad", "pad"], ["x_2", "x_1", "x_0", "pad", "pad"], ["y_2", "y_1", "y_0", 0, 0]]
    rows += [["y_0", "y_1", "y_2", 0, 0], [0, 0, "y_2", "y_1", "y_0"]]
    valid, whole = [2, 1, 0], [4, 3, 2]  # where the three valid entries go
    moves = [(48, "1. reverse the valid steps", valid), (236, "2. reverse them again", valid)]
    moves += [(330, "3. reverse the whole axis", whole)]
    c = Canvas(452)
    c.value(105, 18, "values")
    c.gradient(315, 18, "gradients")
    for k, (row, gradient) in enumerate(zip(rows, gradients, strict=True)):
        stage(c, 105, 48 + 94 * k, row)
        lit = [(0, t) for t, entry in enumerate(row) if entry not in ("pad", 0)]
        c.grid(315, 48 + 94 * k, [gradient.numpy().ravel()], ORANGE, 34, lit=lit)
    for top, name, targets in moves:
        c.note(210, top + 24, name)
        for source, target in enumerate(targets):
            c.forward((37 + 34 * source, top + 35), (37 + 34 * target, top + 79), width=1.4)
            c.back((247 + 34 * source, top + 35), (247 + 34 * target, top + 79), width=1.4)
    for x, wire in ((71, c.forward), (281, c.back)):
        scan = c.layer(x, 189, "scan", 102, 26)
        wire((x, 155), scan, width=1.4)
        wire(scan, (x, 223), width=1.4)
    return c


def both_directions():
    """A bidirectional layer"""
    c = Canvas(262)
    columns = (80, 210, 340)
    ahead = [c.layer(x - 24, 170, "ahead", 54) for x in columns]
    back = [c.layer(x + 24, 108, "back", 54) for x in columns]
    for before, after in [*pairwise(ahead), *pairwise(back[::-1])]:
        c.forward(before, after, width=3)
    for t, x in enumerate(columns):
        c.grid(x, 42, [["", ""]], width=48)
        c.note(x, 16, f"position {t}")
        c.value(x, 246, f"x_{t}")
        fork = c.fork(x, 216)
        c.forward((x, 236), fork, head=False)
        for cell in (ahead[t], back[t]):
            c.forward(fork, (cell.x, 216), cell, width=1.4)
            c.forward(cell, (cell.x, 55), width=1.4)
        c.text(x - 24, 42, f"0…{t}", size=14)
        c.text(x + 24, 42, f"2…{t}", size=14)
    return c


def character_model():
    """A character model predicts each next character"""
    c = Canvas(296)
    before = None
    for x, read, wanted in zip((130, 210, 290, 370), "clas", "lass", strict=True):
        cell = c.layer(x, 152, "LSTM", 48, 32)
        table, scores = c.layer(x, 212, "", 48, 18), c.layer(x, 92, "", 48, 18)
        c.forward(c.grid(x, 266, [[read]]), table)
        c.both(table, cell)
        c.both(cell, scores)
        c.both(scores, c.op(x, 32, f"−log p({wanted})", 76))
        if before:
            c.both(before, cell)
        before = cell
    c.forward((66, 152), (106, 152), aside=4.5)
    c.back((80, 152), (106, 152), aside=4.5, head=False)
    c.cut(79, 160)
    for y, name in ((32, "loss"), (92, "linear"), (143, "last"), (160, "window"), (212, "embedding"), (266, "text")):
        c.note(10, y, name, anchor="start")
    return c


def two_modes():
    """Reverse mode and forward mode"""
    c = Canvas(356)
    c.note(210, 18, "reverse mode: gradients go back from the losses")
    c.note(210, 196, "forward mode: tangents go ahead from one weight")
    for top, wire in ((0, c.back), (178, c.forward)):
        steps = [c.layer(x, top + 104, f"step {t}", 56, 32) for t, x in enumerate((80, 210, 340))]
        for before, after in pairwise(steps):
            wire(before, after, width=3)
        for t, step in enumerate(steps):
            wire((step.x, top + 148), step)
            wire(step, c.op(step.x, top + 48, f"loss {t}", 56))
            c.text(step.x, top + 158, "u")
    for t, x in enumerate((145, 275)):
        c.gradient(x, 86, "dh_{next}")
        c.value(x, 264, f"∂h_{t} / ∂u")
    return c


def checkpoints():
    """Checkpointing runs each segment again, and goes back through it"""
    c = Canvas(262)

    def at(t):
        return 96 + 34 * t

    for t in range(9):
        c.note(at(t + 0.5), 18, str(t))
    c.note(10, 18, "step", anchor="start")
    c.note(10, 48, "forward", anchor="start")
    c.forward((at(0), 48), (at(9), 48))
    for k, (start, name) in enumerate(((6, "first"), (3, "then"), (0, "last"))):
        y = 98 + 58 * k
        c.note(10, y + 6, name, anchor="start")
        c.line([(at(start), 48), (at(start), y)], EDGE, 1)
        c.forward((at(start), y), (at(start + 3), y))
        c.back((at(start), y + 16), (at(start + 3), y + 16))
        if start:
            c.back((at(start), y + 74), (at(start), y + 16), head=False)
        for height in (48, y):
            c.rectangle(at(start), height, 11, 11, BLUE)
    c.rectangle(278, 230, 11, 11, BLUE)
    c.note(290, 230, "a checkpoint", anchor="start")
    return c


def min_gru():
    """minGRU finds what every step keeps and adds without waiting for the state"""
    c = Canvas(232)
    before = (10, 56)
    for t, x in enumerate((90, 214, 338)):
        keep, add = c.op(x - 26, 56, "×"), c.op(x + 26, 56, "+")
        gates = c.layer(x, 132, "z and g", 84)
        c.forward(before, keep, width=3.5)
        c.forward(keep, add, width=3.5)
        for use, name in ((keep, "keep"), (add, "add")):
            c.forward((use.x, 118), use)
            c.value(use.x + 5, 98, name, size=14, anchor="start")
        c.forward((x, 178), gates)
        c.value(x, 188, f"x_{t}")
        c.value(x + 56, 38, f"h_{t}")
        before = add
    c.forward(before, (412, 56), width=3.5)
    c.note(210, 16, "only this line has to go in order")
    c.note(210, 214, "no box reads the state, so none waits for another")
    return c


def scan_tree():
    """A parallel scan joins steps in pairs, and then fills in the states"""
    steps = [(0.5, 1), (0.8, 2), (-1, 1), (0.5, 3)]
    states = mr.ops.linear_scan(*np.transpose(steps)[:, None], [2.0]).numpy()[0]
    c = Canvas(384)

    def box(x, y, a, b, width=112):
        return c.op(x, y, f"{number(a)} h + {number(b)}", width)

    def joined(first, second):
        return second[0] * first[0], second[0] * first[1] + second[1]

    pairs = [joined(*steps[:2]), joined(*steps[2:])]
    leaves = [box(57 + 102 * t, 44, *step, width=90) for t, step in enumerate(steps)]
    middle = [box(108 + 204 * k, 104, *pair) for k, pair in enumerate(pairs)]
    root = box(210, 164, *joined(*pairs))
    for t, leaf in enumerate(leaves):
        c.note(leaf.x, 18, f"step {t}")
        c.forward(leaf, middle[t // 2])
    for node in middle:
        c.forward(node, root)
    c.note(210, 104, "round 1")
    c.note(118, 164, "round 2")

    start = c.grid(34, 340, [["2"]], width=40)
    h = [c.grid(120 + 86 * t, 340, [[state]], width=40) for t, state in enumerate(states)]
    c.forward((22, 327), (22, 220), (378, 220), h[3])
    c.forward((40, 327), (40, 268), (206, 268), h[1])
    c.forward(start, h[0])
    c.forward(h[1], h[2])
    c.note(200, 207, "round 3: steps 0 to 3 at once")
    c.note(130, 255, "round 4: steps 0 and 1")
    for x in (77, 249):
        c.note(x + 3, 314, "round 5")
    for x, name in zip((34, 120, 206, 292, 378), ("start", "h_0", "h_1", "h_2", "h_3"), strict=True):
        c.value(x, 366, name, size=14)
    return c


FIGURES = {
    "04_unrolled": unrolled,
    "04_through_time": through_time,
    "05_vanishing": vanishing,
    "05_truncation": truncation,
    "08_masked_step": masked_step,
    "09_around_the_scan": around_the_scan,
    "09_three_reversals": three_reversals,
    "09_both_directions": both_directions,
    "10_character_model": character_model,
    "15_two_modes": two_modes,
    "15_checkpoints": checkpoints,
    "16_min_gru": min_gru,
    "16_scan_tree": scan_tree,
}
