"""Graphs and arrays: the figures that have no loop over time."""

import numpy as np

from scripts.figures.canvas import BLUE, EDGE, GREY, INK, ORANGE, Canvas


def key():
    """How to read the figures"""
    c = Canvas(176)
    c.forward((20, 24), (76, 24))
    c.back((20, 56), (76, 56))
    c.layer(48, 88, "σ")
    c.op(48, 122, "×")
    c.forward((20, 150), (76, 150))
    c.forward(c.fork(44, 150), (44, 165), (76, 165))
    c.value(92, 24, "a value, going forward", anchor="start")
    c.gradient(92, 56, "its gradient, coming back", anchor="start")
    c.text(92, 88, "a part that has weights", anchor="start")
    c.text(92, 122, "a part that has none", anchor="start")
    c.text(92, 155, "two uses, whose gradients add up", anchor="start")
    return c


def graph():
    """A graph, with its values and gradients"""
    c = Canvas(212)
    a, b = c.grid(34, 52, [["a = 3"]], width=48), c.grid(122, 172, [["b = 5"]], width=48)
    times, plus, square = c.op(122, 52, "×"), c.op(222, 52, "+"), c.op(332, 52, "square", 60)
    c.both(a, times)
    c.both(b, times)
    c.both(times, plus)
    c.both(b, (222, 172), plus)
    c.both(plus, square)
    c.both(square, (412, 52))
    for x, value, gradient in ((172, "p = 15", "dp = 40"), (268, "s = 20", "ds = 40"), (384, "L = 400", "dL = 1")):
        c.value(x, 26, value, size=14)
        c.gradient(x, 78, gradient, size=14)
    c.gradient(68, 78, "da = 200", size=14)
    c.gradient(134, 122, "120", size=14, anchor="start")
    c.gradient(234, 122, "40", size=14, anchor="start")
    c.note(250, 164, "b is used twice, so two", anchor="start")
    c.note(250, 182, "gradients reach it", anchor="start")
    return c


def broadcasting():
    """Broadcasting copies, and its backward sums"""
    c = Canvas(222)
    c.value(105, 20, "forward: copy")
    c.gradient(315, 20, "backward: sum")
    c.grid(105, 56, [[7, 8]], width=44)
    c.grid(105, 166, [[7, 8]] * 3, width=44)
    dy = np.array([[1, 0], [2, 5], [1, -3]])
    c.grid(315, 56, [dy.sum(axis=0)], ORANGE, width=44)
    c.grid(315, 166, dy, ORANGE, width=44)
    for column in (-22, 22):
        c.forward((105 + column, 72), (105 + column, 124))
        c.back((315 + column, 72), (315 + column, 124))
    c.value(44, 56, "b")
    c.gradient(250, 56, "db")
    c.gradient(250, 166, "dy")
    c.note(32, 157, "in each")
    c.note(32, 175, "row")
    return c


def product(c, y, *arrays):
    """Two arrays and their product. Each is given as its label, its colour, its shape, and the entries to tint."""
    for x, (label, colour, (rows, columns), lit) in zip((80, 210, 340), arrays, strict=True):
        c.grid(x, y, [[""] * columns] * rows, colour, 20, 20, lit)
        c.text(x, y + 10 * rows + 16, label, colour, 14)
    c.text(145, y, "@", size=17)
    c.text(275, y, "=", size=17)


def matrix_product():
    """The uses of one entry in a matrix product"""
    c = Canvas(284)
    top_row, middle_row = [(0, j) for j in range(4)], [(1, j) for j in range(4)]
    middle_column = [(j, i) for i, j in middle_row]
    c.note(210, 18, "one entry of x meets a row of w, and reaches a row of y")
    product(c, 68, ("x", BLUE, (2, 3), [(0, 1)]), ("w", INK, (3, 4), middle_row), ("y", BLUE, (2, 4), top_row))
    c.note(210, 150, "so its gradient adds up those same four uses")
    dy, dx = ("dy", ORANGE, (2, 4), top_row), ("dx", ORANGE, (2, 3), [(0, 1)])
    product(c, 208, dy, ("w^T", INK, (4, 3), middle_column), dx)
    return c


def finite_differences():
    """A slope, and two estimates of it"""
    c = Canvas(290)

    def place(x, y):
        return 36 + 190 * (x - 0.3), 246 - 56 * y

    def on_curve(x):
        return place(x, x**3)

    c.line([place(0.25, 0), place(1.7, 0)], GREY, 1)
    for x, name in ((0.5, "x − ε"), (1, "x"), (1.5, "x + ε")):
        c.line([place(x, 0), on_curve(x)], EDGE, 1)
        c.text(place(x, 0)[0], 266, name)
    c.line([on_curve(x) for x in np.linspace(0.3, 1.6, 40)], BLUE, 2.5)
    c.line([place(0.7, 0.1), place(1.62, 2.86)], ORANGE, 2, "6 3")
    c.line([on_curve(0.5), on_curve(1.5)], INK, 1.8)
    c.line([on_curve(1), on_curve(1.5)], INK, 1.8, "2 3")
    for x in (0.5, 1, 1.5):
        c.fork(*on_curve(x))
    c.value(298, 22, "f")
    c.gradient(294, 86, "the true slope", size=14, anchor="start")
    c.line([(16, 28), (46, 28)], INK, 1.8)
    c.text(54, 28, "central: almost parallel", size=14, anchor="start")
    c.line([(16, 54), (46, 54)], INK, 1.8, "2 3")
    c.text(54, 54, "one-sided: too steep", size=14, anchor="start")
    return c


def shapes_of_a_step():
    """The two products of a backward step"""
    c = Canvas(252)
    row, column, corner = [(0, 0), (0, 1)], [(0, 0), (1, 0)], [(0, 0)]
    c.note(210, 18, "dx sums over the units, and keeps the rows apart")
    da, dx = ("da: (B, H)", ORANGE, (2, 2), row), ("dx: (B, I)", ORANGE, (2, 3), corner)
    product(c, 58, da, ("w^T: (H, I)", INK, (2, 3), column), dx)
    c.note(210, 134, "dw sums over the rows of the batch")
    da, dw = ("da: (B, H)", ORANGE, (2, 2), column), ("dw: (I, H)", ORANGE, (3, 2), corner)
    product(c, 184, ("x^T: (I, B)", BLUE, (3, 2), row), da, dw)
    return c


def second_order():
    """A backward pass, recorded as a graph of its own"""
    c = Canvas(240)
    c.panel(104, 16, 316, 92)
    c.panel(104, 112, 316, 226)
    c.note(210, 32, "forward")
    c.note(210, 128, "its backward, run on Tensors")
    x, cube, slope = c.grid(40, 66, [["x = 2"]], width=50), c.op(210, 66, "x^3", 56), c.op(210, 166, "dy · 3x^2", 84)
    c.forward(x, cube)
    c.forward(cube, (346, 66))
    c.both(x, (40, 166), slope)
    c.both(slope, (346, 166))
    c.forward((210, 216), slope)
    c.value(220, 208, "dy = 1", size=14, anchor="start")
    c.value(352, 66, "y = 8", anchor="start")
    c.value(352, 160, "g = 12", anchor="start")
    c.gradient(330, 186, "dg = 1", anchor="start")
    c.gradient(54, 190, "6x = 12")
    return c


def layouts():
    """One LSTM's weights in three layouts"""
    c = Canvas(300)
    c.note(12, 18, "Keras and minirnn", anchor="start")
    c.grid(130, 48, ["ifgo"], INK, 40, 24, lit=[(0, 1)])
    c.grid(130, 86, ["ifgo"], INK, 40, 40, lit=[(0, 1)])
    c.note(12, 160, "TensorFlow's BlockLSTM", anchor="start")
    c.grid(130, 210, ["igfo"], INK, 40, 64, lit=[(0, 2)])
    c.note(330, 18, "PyTorch")
    c.grid(306, 116, list("ifgo"), INK, 24, 40, lit=[(1, 0)])
    c.grid(346, 116, list("ifgo"), INK, 40, 40, lit=[(1, 0)])
    labels = {"w": (32, 48), "u": (32, 86), "w^T": (306, 214), "u^T": (346, 214)}
    for words, place in labels.items():
        c.text(*place, words)
    c.text(32, 190, "w")
    c.text(32, 222, "u")
    c.note(210, 276, "the forget gate's weights are tinted")
    return c


def fusing():
    """Three calls, and one kernel that does their work"""
    c = Canvas(330)
    c.note(210, 18, "three calls: nine trips to memory")
    c.panel(10, 34, 410, 74)
    names = ["f", "c_{t−1}", "f · c", "i", "g", "i · g", "c"]
    f, c_prev, kept, i, g, written, new = (
        c.grid(x, 54, [[name]], width=38) for x, name in zip((40, 88, 148, 208, 256, 316, 378), names, strict=True)
    )
    for x, left, right, result in ((88, f, c_prev, kept), (256, i, g, written)):
        times = c.op(x, 112, "×")
        c.forward(left, (left.x, 112), times)
        c.forward(right, times)
        c.forward(times, (result.x - 8, 112), (result.x - 8, 67))
    plus = c.op(324, 150, "+")
    c.forward((156, 67), (156, 150), plus)
    c.forward((324, 67), plus)
    c.forward(plus, (378, 150), new)

    c.note(210, 194, "one kernel: five trips")
    c.panel(10, 210, 410, 250)
    kernel = c.op(172, 298, "f · c_{t−1} + i · g", 300)
    for x, name in ((40, "f"), (88, "c_{t−1}"), (208, "i"), (256, "g")):
        c.forward(c.grid(x, 230, [[name]], width=38), (x, 285))
    c.forward(kernel, (378, 298), c.grid(378, 230, [["c"]], width=38))
    return c


FIGURES = {
    "00_key": key,
    "01_graph": graph,
    "02_broadcasting": broadcasting,
    "02_matrix_product": matrix_product,
    "03_finite_differences": finite_differences,
    "04_shapes": shapes_of_a_step,
    "11_second_order": second_order,
    "12_layouts": layouts,
    "13_fusing": fusing,
}
