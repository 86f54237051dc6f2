"""The static picture of a cell: what is in it, and that it can be read."""

import functools
import itertools
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import minirnn as mr
from minirnn import explain
from minirnn.ops import cells
from tests.cells import ALL, RICH

CELLS = {**ALL, **RICH, "sLSTM": mr.zoo.SLSTM(), "DeltaNet": mr.zoo.DeltaNet(heads=5), "SSM": mr.zoo.SelectiveSSM()}


@functools.cache
def drawn(name):
    return ElementTree.fromstring(explain.diagram(CELLS[name]).svg)


def of_class(root, kind):
    return [element for element in root.iter() if kind in element.get("class", "").split()]


def corners(link):
    """The points of a wire, with its rounded corners and curves cut short."""
    points = []
    for command, text in re.findall(r"([MHVqC])([^MHVqC]+)", link[0].get("d")):
        numbers, (x, y) = [*map(int, text.split())], points[-1] if points else (0, 0)
        if command == "q":
            points.append((x + numbers[2], y + numbers[3]))
        else:
            points.append({"H": (numbers[0], y), "V": (x, numbers[0])}.get(command, tuple(numbers[-2:])))
    return points


def stretches(root):
    """Each straight piece of wire, with the point at which its wire starts."""
    routes = map(corners, of_class(root, "link"))
    return {(route[0], *sorted(pair)) for route in routes for pair in itertools.pairwise(route)}


def crossings(root):
    level = [(a, b) for _, a, b in stretches(root) if a[1] == b[1]]
    upright = [(a, b) for _, a, b in stretches(root) if a[0] == b[0]]
    return {(c[0], a[1]) for a, b in level for c, d in upright if a[0] < c[0] < b[0] and c[1] < a[1] < d[1]}


@pytest.mark.parametrize("name", CELLS)
def test_no_wire_goes_through_a_part_and_no_parts_overlap(name):
    root = drawn(name)
    shapes = [part[0] for part in of_class(root, "part") if len(part) > 1]
    boxes = [[int(shape.get(key)) for key in ("x", "y", "width", "height")] for shape in shapes]
    x, y = np.concatenate([np.linspace(a, b, 100) for _, a, b in stretches(root)]).T
    for left, top, width, height in boxes:
        assert not ((abs(x - left - width / 2) < width / 2 - 5) & (abs(y - top - height / 2) < height / 2 - 5)).any()
    for a, b in itertools.combinations(boxes, 2):
        assert not (a[0] < b[0] + b[2] and b[0] < a[0] + a[2] and a[1] == b[1])
    assert len(boxes) >= 2


@pytest.mark.parametrize(("name", "most"), [("tanh", 0), ("lstm", 0), ("gru", 1), ("reset-before gru", 1)])
def test_the_built_in_cells_have_few_crossings(name, most):
    assert len(crossings(drawn(name))) <= most < len(crossings(drawn("sLSTM")))


def test_the_lstm_has_c_straight_along_the_top_and_h_along_the_bottom():
    def heights(*names):
        root = ElementTree.fromstring(explain.diagram(cells.LSTM, names).svg)
        return {y for link in of_class(root, "path")[0] for _, y in corners(link)}

    (top,), (bottom,) = heights("c_prev", "c"), heights("a_o", "h")
    rows = {int(part[0].get("y")) + 13 for part in of_class(drawn("lstm"), "part") if len(part)}
    assert (top, bottom) == (min(rows), max(rows))
    assert sorted("".join(gate.itertext()) for gate in of_class(drawn("lstm"), "gate"))[-3:] == ["σ", "σ", "σ"]


def test_the_alt_text_has_the_equations_of_the_code():
    picture = explain.diagram(mr.layers.GRU(2, 3), ("h", "h_prev"), backward=True)
    assert "h = (z × h_prev) + ((1 − z) × n)." in picture.alt and "gradient's path" in picture.alt
    assert ElementTree.fromstring(picture._repr_svg_()).get("aria-label") == repr(picture) == picture.alt


def test_it_is_saved_with_a_users_names_as_text(tmp_path):
    odd = type("<b>&\x01", (cells.RNN,), {"gates": ("</svg>",)})
    explain.diagram(odd).save(tmp_path / "é.svg")
    root = ElementTree.parse(tmp_path / "é.svg").getroot()
    assert "<b>&" in root.get("aria-label") and "</svg>" in "".join(root.itertext())
    assert explain.diagram(odd)._repr_html_().count("<") == 1
    with pytest.raises(ValueError, match=r"end in \.svg"):
        explain.diagram(odd).save(tmp_path / "cell.png")


def test_drawing_is_repeatable_and_uses_none_of_the_seeded_numbers():
    def weights(between):
        mr.manual_seed(0)
        between()
        return mr.layers.RNN(1, 2).cells[0].w.numpy().tolist()

    assert weights(lambda: explain.diagram(RICH["zoneout"])) == weights(lambda: None)
    assert explain.diagram(cells.GRU).svg == explain.diagram(cells.GRU()).svg


def test_what_cannot_be_drawn_is_explained():
    class Long(cells.RNN):
        def forward(self, step, h_prev):
            h = step.affine(h_prev)
            for _ in range(100):
                h = np.tanh(h)
            return h

    with pytest.raises(ValueError, match="Long can't be drawn: its forward has 104 parts"):
        explain.diagram(Long)
    with pytest.raises(ValueError, match=r"no wire is called 'q'. This cell has x, h_prev, a, h\."):
        explain.diagram(cells.RNN, "q")
    with pytest.raises(ValueError, match="no route leads from 'i' to 'f'"):
        explain.diagram(cells.LSTM, ("i", "f"))
    with pytest.raises(TypeError, match=r"mr\.Cell"):
        explain.diagram("LSTM")


def test_a_name_made_of_words_is_written_whole(tmp_path):
    class Wordy(mr.Cell):
        gates = ("g",)

        def forward(self, step, h_prev):
            candidate_state = np.tanh(step.affine(h_prev))
            return 0.5 * h_prev + candidate_state

    mr.explain.diagram(Wordy).save(tmp_path / "wordy.svg")
    svg = (tmp_path / "wordy.svg").read_text("utf-8")
    assert ">candidate_state<" in svg and ">prev<" in svg
