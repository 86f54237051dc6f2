"""What the course's figures are made of: boxes, circles, grids of numbers, and wires between them.

Values travel on solid blue wires, and gradients on dashed orange ones. A figure brings its own light background, since
a page's theme doesn't reach inside an image. It is 420 units wide, so that its text can be read on a phone.
"""

import re
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

WIDTH, SCALE = 420, 1.3
BLUE, ORANGE, INK, GREY = "#1f66b8", "#b85200", "#22272e", "#656d76"
PAPER, WHITE, PANEL, EDGE = "#fdfdfb", "#ffffff", "#f0f2f4", "#c4cad1"
PALE_BLUE, PALE_ORANGE, WEIGHTS = "#dceafb", "#fde6d0", "#fbf0b9"


class Node(NamedTuple):
    """A place where a wire can end. The wire stops at its edge."""

    x: float
    y: float
    width: float = 0
    height: float = 0
    is_round: bool = False

    def edge_towards(self, point):
        direction = unit(point - np.array([self.x, self.y]))
        if self.is_round:
            distance = self.width / 2
        else:
            sides = zip((self.width, self.height), np.abs(direction), strict=True)
            distance = min(size / 2 / share for size, share in sides if share > 0)
        return np.array([self.x, self.y]) + distance * direction


def unit(vector):
    return vector / np.hypot(*vector)


def left_of(direction):
    return np.array([direction[1], -direction[0]])


def route(stops, aside=0):
    """The corners of a wire through nodes and (x, y) points, moved `aside` to the left of its direction."""
    nodes = [Node(*stop) for stop in stops]
    points = np.array([node[:2] for node in nodes], float)
    points[0], points[-1] = nodes[0].edge_towards(points[1]), nodes[-1].edge_towards(points[-2])
    sides = [left_of(unit(leg)) for leg in np.diff(points, axis=0)]
    corners = zip(points, [sides[0], *sides], [*sides, sides[-1]], strict=True)
    return [point + aside * (before + after) / (1 + before @ after) for point, before, after in corners]


def short(value):
    """A coordinate, to one decimal. The small addition keeps round-off from deciding a tie."""
    return f"{round(float(value) + 1e-6, 1) + 0:g}"


def xy(point):
    return f"{short(point[0])},{short(point[1])}"


def number(value):
    """A number as the chapters' tables show it."""
    return f"{round(float(value), 3) + 0:g}".replace("-", "−")


class Canvas:
    def __init__(self, height):
        self.root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {WIDTH} {height}")
        self.root.attrib |= {"width": short(WIDTH * SCALE), "height": short(height * SCALE)}
        self.root.attrib |= {"font-family": "Helvetica, Arial, sans-serif", "text-anchor": "middle"}
        self.rectangle(WIDTH / 2, height / 2, WIDTH - 1, height - 1, PAPER, EDGE, radius=8)

    def add(self, tag, **attributes):
        element = ElementTree.SubElement(self.root, tag)
        element.tail = "\n"
        for name, value in attributes.items():
            element.set(name.replace("_", "-"), value if isinstance(value, str) else short(value))
        return element

    def svg(self, title):
        self.add("title").text = title
        return ElementTree.tostring(self.root, encoding="unicode") + "\n"

    def rectangle(self, x, y, width, height, fill, stroke="none", radius=0):
        left, top = x - width / 2, y - height / 2
        self.add("rect", x=left, y=top, width=width, height=height, rx=radius, fill=fill, stroke=stroke)
        return Node(x, y, width, height)

    def text(self, x, y, words, colour=INK, size=15, anchor="middle"):
        """Words centred on the height y. As in LaTeX, h_t and h_{t−1} have subscripts, and u^T a superscript."""
        first, *rest = re.split(r"([_^])(\{.*?\}|.)", words)
        element = self.add("text", x=x, y=y + 0.35 * size, fill=colour, font_size=size)
        if anchor != "middle":
            element.set("text-anchor", anchor)
        element.text, level = first, 0
        for mark, script, after in zip(rest[0::3], rest[1::3], rest[2::3], strict=True):
            for part, wanted in ((script.strip("{}"), 4 if mark == "_" else -5), (after, 0)):
                if part:
                    style = {"dy": short(wanted - level), "font-size": short(0.8 * size if wanted else size)}
                    ElementTree.SubElement(element, "tspan", style).text = part
                    level = wanted

    def value(self, x, y, words, **style):
        self.text(x, y, words, BLUE, **style)

    def gradient(self, x, y, words, **style):
        self.text(x, y, words, ORANGE, **style)

    def note(self, x, y, words, anchor="middle"):
        self.text(x, y, words, GREY, 13, anchor)

    def panel(self, left, top, right, bottom):
        self.rectangle((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, PANEL, EDGE, radius=14)

    def layer(self, x, y, words, width=44, height=28):
        """Something that has weights."""
        node = self.rectangle(x, y, width, height, WEIGHTS, INK, radius=2)
        self.text(x, y, words, size=14)
        return node

    def op(self, x, y, words, width=26):
        """Something that has no weights."""
        self.rectangle(x, y, width, 26, WHITE, INK, radius=13)
        self.text(x, y, words, size=17 if words in ("×", "+") else 14)
        return Node(x, y, width, 26, is_round=width == 26)

    def fork(self, x, y, colour=BLUE):
        """Where a value is used more than once, and so where its gradients add up."""
        self.add("circle", cx=x, cy=y, r=4, fill=colour)
        return Node(x, y, 8, 8, is_round=True)

    def grid(self, x, y, rows, colour=BLUE, width=32, height=26, lit=None):
        """An array, centred on (x, y). If `lit` lists some (row, column) entries, only those are tinted."""
        tint = {BLUE: PALE_BLUE, ORANGE: PALE_ORANGE, INK: WEIGHTS}[colour]
        for i, row in enumerate(rows):
            for j, entry in enumerate(row):
                centre = x + (j - (len(row) - 1) / 2) * width, y + (i - (len(rows) - 1) / 2) * height
                is_lit = lit is None or (i, j) in lit
                self.rectangle(*centre, width, height, tint if is_lit else WHITE, colour)
                words = entry if isinstance(entry, str) else number(entry)
                if words:
                    self.text(*centre, words, INK if is_lit else GREY, 14)
        return Node(x, y, len(rows[0]) * width, len(rows) * height)

    def line(self, points, colour=INK, width=1.5, dashes="none", radius=0):
        points = np.array(points, float)
        path = f"M{xy(points[0])}"
        for before, corner, after in zip(points, points[1:], points[2:], strict=False):
            if radius:
                start, end = corner + radius * unit(before - corner), corner + radius * unit(after - corner)
                path += f" L{xy(start)} Q{xy(corner)} {xy(end)}"
            else:
                path += f" L{xy(corner)}"
        path += f" L{xy(points[-1])}"
        self.add("path", d=path, fill="none", stroke=colour, stroke_width=width, stroke_dasharray=dashes)

    def arrow(self, points, colour, width, dashes, head):
        *shaft, tip = points
        if head:
            along = unit(tip - shaft[-1]) * (6 + width)
            corners = tip, tip - along + left_of(along) / 2, tip - along - left_of(along) / 2
            self.add("polygon", points=" ".join(map(xy, corners)), fill=colour)
            tip = tip - along
        self.line([*shaft, tip], colour, width, dashes, radius=9)

    def forward(self, *stops, width=1.8, head=True, aside=0, colour=BLUE):
        self.arrow(route(stops, aside), colour, width, "none", head)

    def back(self, *stops, width=1.8, head=True, aside=0):
        """The gradient of the wire through these stops. It travels from the last to the first."""
        self.arrow(route(stops[::-1], aside), ORANGE, width, "6 3", head)

    def both(self, *stops):
        """A wire with its gradient beside it: below a wire that goes right, and right of one that goes up."""
        self.forward(*stops, aside=4.5)
        self.back(*stops, aside=4.5)

    def cut(self, x, y):
        """The end of a gradient that travels to the left."""
        self.line([(x, y - 8), (x, y + 8)], ORANGE, 3)
