"""The insides of cells. A cell's forward and backward figures share their wiring, so they can't disagree."""

from scripts.figures.canvas import BLUE, ORANGE, Canvas


def lstm_wiring(c, backward):
    wire, colour = (c.back, ORANGE) if backward else (c.forward, BLUE)
    c.panel(52, 36, 366, 282)
    keep, add, write = c.op(104, 76, "×"), c.op(214, 76, "+"), c.op(214, 142, "×")
    squash, show = c.op(326, 124, "tanh", 46), c.op(326, 170, "×")
    f, i, o = c.layer(104, 214, "σ"), c.layer(159, 214, "σ"), c.layer(269, 214, "σ")
    g = c.layer(214, 214, "tanh")
    new_c, new_h = c.fork(326, 76, colour), c.fork(348, 258, colour)

    wire((10, 76), keep, width=3.5)
    wire(keep, add, width=3.5)
    wire(add, new_c, width=3.5, head=backward)
    wire(new_c, (410, 76), width=3.5)
    wire(f, keep)
    wire(i, (159, 142), write)
    wire(g, write)
    wire(write, add)
    wire(new_c, squash)
    wire(squash, show)
    wire(o, (269, 170), show)
    wire(show, (326, 258), new_h, head=backward)
    wire(new_h, (410, 258))
    wire(new_h, (348, 306))
    wire((10, 258), (269, 258), o)
    wire((72, 306), (72, 258), (90, 258), head=backward)
    for gate in (f, i, g):
        wire(c.fork(gate.x, 258, colour), gate)


def lstm():
    """One step of an LSTM"""
    c = Canvas(336)
    lstm_wiring(c, backward=False)
    c.note(210, 19, "the cell state is only scaled, and added to")
    labels = {"c_{t−1}": (27, 57), "c_t": (392, 57), "h_{t−1}": (27, 241), "h_t": (392, 241), "x_t": (72, 318)}
    labels |= {"f": (94, 184), "i": (149, 184), "g": (202, 184), "o": (257, 184), "output": (348, 318)}
    for words, place in labels.items():
        c.value(*place, words)
    c.note(104, 51, "keep")
    c.note(214, 51, "write")
    c.note(290, 157, "show")
    return c


def lstm_backward():
    """The two paths back through an LSTM"""
    c = Canvas(336)
    lstm_wiring(c, backward=True)
    c.note(210, 19, "the cell path: multiplied by f, and by nothing else")
    labels = {"dc_{prev}": (27, 55), "dc": (159, 57), "dc_{next}": (392, 55), "dh_{prev}": (27, 239)}
    labels |= {"dh_{next}": (392, 239), "dh_{output}": (348, 318), "dh": (342, 214), "dx": (72, 318)}
    labels |= {"df": (90, 176), "di": (146, 176), "dg": (198, 176), "do": (255, 176)}
    for words, place in labels.items():
        c.gradient(*place, words, size=14)
    c.gradient(270, 57, "dc", size=14)
    c.note(104, 51, "times f")
    c.note(204, 297, "the hidden path:")
    c.note(204, 315, "through the gates, and u^T")
    return c


def gru_wiring(c, backward):
    wire, colour = (c.back, ORANGE) if backward else (c.forward, BLUE)
    c.panel(54, 36, 368, 366)
    keep, add, flip, write = c.op(204, 68, "×"), c.op(334, 68, "+"), c.op(266, 128, "1 − z", 50), c.op(334, 128, "×")
    reset, total, squash = c.op(204, 284, "×"), c.op(270, 284, "+"), c.op(334, 210, "tanh", 46)
    z, r = c.layer(130, 128, "σ"), c.layer(130, 206, "σ")
    q_n, p_n = c.layer(130, 284, "u_n, e_n", 56), c.layer(270, 340, "w_n, b_n", 60)
    old, used_twice = c.fork(74, 68, colour), c.fork(204, 128, colour)

    wire((10, 68), old, width=3.5, head=backward)
    wire(old, keep, width=3.5)
    wire(keep, add, width=3.5)
    wire(add, (410, 68), width=3.5)
    wire(old, (74, 284), q_n)
    for gate in (z, r):
        wire(c.fork(74, gate.y, colour), gate)
        wire((130, gate.y + 40), gate)
    wire(z, used_twice, head=backward)
    wire(used_twice, keep)
    wire(used_twice, flip)
    wire(flip, write)
    wire(r, (204, 206), reset)
    wire(q_n, reset)
    wire(reset, total)
    wire((204, 340), p_n)
    wire(p_n, total)
    wire(total, (334, 284), squash)
    wire(squash, write)
    wire(write, add)


def gru():
    """One step of a GRU"""
    c = Canvas(380)
    gru_wiring(c, backward=False)
    c.note(210, 19, "z keeps the old state, and 1 − z lets in the candidate")
    labels = {"h_{t−1}": (28, 49), "h_t": (392, 49), "z": (177, 115), "r": (177, 193), "n": (346, 169)}
    labels |= {"q_n": (174, 301), "p_n": (286, 311), "a_n": (312, 269)}
    for words, place in labels.items():
        c.value(*place, words)
    for place in ((144, 162), (144, 240), (191, 339)):
        c.value(*place, "x_t")
    c.note(212, 244, "reset", anchor="start")
    return c


def gru_backward():
    """The four ways back through a GRU"""
    c = Canvas(380)
    gru_wiring(c, backward=True)
    c.note(210, 19, "one direct way back, and three through u^T")
    labels = {"dh_{prev}": (28, 47), "dh · z": (136, 51), "dh": (392, 51), "dz": (177, 113), "dr": (180, 192)}
    labels |= {"dn": (350, 169), "dq_n": (176, 303), "dp_n": (292, 311), "da_n": (310, 269)}
    for words, place in labels.items():
        c.gradient(*place, words, size=14)
    for place in ((156, 162), (156, 240), (182, 339)):
        c.gradient(*place, "to dx", size=14)
    return c


def reset_gate():
    """The reset gate, after the product and before it"""
    c = Canvas(196)
    for y, order, reset_x, product_x in ((48, "after", 226, 126), (140, "before", 126, 226)):
        c.note(12, y - 29, f"reset {order} the product", anchor="start")
        reset, product = c.op(reset_x, y, "×"), c.layer(product_x, y, "u_n")
        first, second = sorted([reset, product])
        c.value(32, y, "h_{t−1}")
        c.forward((54, y), first)
        c.forward(first, second)
        c.forward(second, (296, y))
        c.forward((reset_x, y + 40), reset)
        c.value(reset_x + 11, y + 34, "r")
    c.value(304, 48, "r · (h_{t−1} u_n)", anchor="start")
    c.value(304, 140, "(r · h_{t−1}) u_n", anchor="start")
    return c


def minimal_gated_unit():
    """One step of the minimal gated unit"""
    c = Canvas(296)
    c.panel(54, 14, 368, 282)
    keep, add, flip, write = c.op(196, 46, "×"), c.op(334, 46, "+"), c.op(196, 98, "1 − f", 50), c.op(334, 148, "×")
    reset, f, n = c.op(196, 222, "×"), c.layer(128, 148, "σ"), c.layer(278, 222, "tanh")
    old, gate = c.fork(74, 46), c.fork(196, 148)
    c.forward((10, 46), keep, width=3.5)
    c.forward(keep, add, width=3.5)
    c.forward(add, (410, 46), width=3.5)
    c.forward(old, (74, 222), reset)
    c.forward(c.fork(74, 148), f)
    c.forward(f, gate, head=False)
    for use in (flip, write, reset):
        c.forward(gate, use)
    c.forward(flip, keep)
    c.forward(reset, n)
    c.forward(n, (334, 222), write)
    c.forward(write, add)
    for layer in (f, n):
        c.forward((layer.x, layer.y + 42), layer)
        c.value(layer.x + 14, layer.y + 36, "x_t")
    labels = {"h_{t−1}": (28, 27), "h_t": (392, 27), "f": (172, 134), "fh": (230, 208), "n": (346, 192)}
    for words, place in labels.items():
        c.value(*place, words)
    return c


def matrix_memory():
    """Writing to a matrix memory, and reading from it"""
    c = Canvas(290)
    old, new, written = c.grid(40, 70, [[5], [0]]), c.grid(250, 70, [[5], [7]]), c.grid(145, 178, [[0], [7]])
    add, read = c.op(145, 70, "+"), c.op(330, 178, "q m", 48)
    c.forward(old, add, width=3.5)
    c.forward(add, new, width=3.5)
    c.forward(new, (410, 70), width=3.5)
    c.forward(written, add)
    c.forward(c.fork(330, 70), read)
    c.forward(c.grid(60, 178, [[0], [1]]), written)
    c.forward(c.grid(145, 250, [[7]]), written)
    c.forward(c.grid(330, 250, [[1, 0]]), read)
    c.forward(read, c.grid(394, 178, [[5]]))
    labels = {"m_{t−1}": (40, 28), "m_t": (250, 28), "k^T": (27, 178), "v": (116, 250), "k^T v": (184, 178)}
    labels |= {"q": (284, 250), "y": (394, 150)}
    for words, place in labels.items():
        c.value(*place, words)
    c.note(125, 276, "write 7 under key B")
    c.note(330, 276, "ask for key A")
    return c


FIGURES = {
    "06_lstm": lstm,
    "06_two_paths": lstm_backward,
    "07_gru": gru,
    "07_gru_backward": gru_backward,
    "07_reset": reset_gate,
    "14_minimal_gated_unit": minimal_gated_unit,
    "17_matrix_memory": matrix_memory,
}
