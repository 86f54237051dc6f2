"""Where things go in a picture of a graph. The work is done by grandalf, with Sugiyama's method of layers."""

import itertools
import random
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from grandalf.graphs import Edge, Graph, Vertex
from grandalf.layouts import Layer, SugiyamaLayout, VertexViewer

Node = TypeVar("Node", bound=Hashable)
EFFORT = 900  # the number of tries, times the size of the graph


def in_levels(
    sources: Mapping[Node, Sequence[Node]], bend_width: float, raised: Container[Node] = ()
) -> tuple[dict[Node, tuple[float, int]], dict[tuple[Node, Node], list[float]]]:
    """Put each node, which is 1 wide, a level above its users, or two if it is `raised`.

    Return each node's x and level, and for each user and source, the x at which their edge crosses each level between.
    """
    vertices = {node: _vertex(node in raised) for node in sources}
    edges = {(user, s): Edge(vertices[user], vertices[s]) for user in sources for s in dict.fromkeys(sources[user])}
    layout = _Levels(Graph(list(vertices.values()), list(edges.values())).C[0])
    layout.xspace, layout.dw = 0, bend_width
    layout.init_all(inverted_edges=[])
    layout.draw(3)
    for layer in layout.layers:  # grandalf can leave two neighbours too close
        for left, right in itertools.pairwise(vertex.view for vertex in layer):
            right.xy = max(right.xy[0], left.xy[0] + (left.w + right.w) / 2), right.xy[1]
    places = {node: (vertex.view.xy[0], layout.grx[vertex].rank) for node, vertex in vertices.items()}
    bends = {}
    for pair, edge in edges.items():
        levels = range(places[pair[0]][1] + 1, places[pair[1]][1])
        bends[pair] = [layout.ctrls[edge][level].view.xy[0] for level in levels]
    return places, bends


class _Levels(SugiyamaLayout):  # type: ignore[misc]
    def setrank(self, vertex: Any) -> None:
        gap = 2 if vertex.data else 1
        level = self.grx[vertex].rank = max((self.grx[user].rank + gap for user in vertex.N(-1)), default=0)
        self.layers += [Layer() for _ in range(len(self.layers), level + 1)]
        self.layers[level].append(vertex)


@dataclass(eq=False)
class Spot:
    """A place in a grid. Its sources are all in the column before."""

    column: int
    sources: list["Spot"] = field(default_factory=list)
    rail: int = 0  # -1, -2, ... run straight along the top, further and further out, and 1, 2, ... along the bottom
    row: int = 0


def choose_rows(spots: Sequence[Spot]) -> None:
    """Set each spot's row. The method is a heuristic, so it starts from several orders, and the neatest result wins."""
    order, rng, results = list(spots), random.Random(0), []
    for _ in range(max(2, EFFORT // len(spots))):
        results += _Grid(order).arrangements()
        rng.shuffle(order)
    for spot, row in min(results, key=_untidiness).items():
        spot.row = row


class _Grid(SugiyamaLayout):  # type: ignore[misc]
    """grandalf's layout, with the columns given and the rails held at the edges."""

    def __init__(self, spots: Sequence[Spot]) -> None:
        end = Spot(max(spot.column for spot in spots) + 1)  # grandalf needs a graph in one piece
        end.sources = [spot for spot in spots if spot.column == end.column - 1]
        self.spots, self.vertices = spots, {spot: _vertex(spot) for spot in [*spots, end]}
        edges = [Edge(self.vertices[s], self.vertices[spot]) for spot in self.vertices for s in spot.sources]
        super().__init__(Graph(list(self.vertices.values()), edges).C[0])
        self.xspace = 0
        self.init_all(inverted_edges=[])

    def rank_all(self, roots: Any, optimize: bool = False) -> None:
        self.layers = [Layer() for _ in range(max(spot.column for spot in self.vertices) + 1)]
        for spot, vertex in self.vertices.items():
            self.grx[vertex].rank = spot.column
            self.layers[spot.column].append(vertex)

    def hold_rails(self, layer: Any) -> None:
        layer.sort(key=lambda vertex: vertex.data.rail)
        layer.setup(self)

    def arrangements(self) -> list[dict[Spot, int]]:
        """grandalf lines the spots up in four ways, and would take their mean. Each alone has more straight wires."""
        for layer in self.layers:
            self.hold_rails(layer)
        for _ in range(3):
            for layer, _ in self.ordering_step():
                self.hold_rails(layer)
        self.setxy()
        return [self.rows(way) for way in range(4)]

    def rows(self, way: int) -> dict[Spot, int]:
        rows: dict[Spot, int] = {}
        for layer in self.layers[:-1]:
            lowest = -len(self.spots)
            for vertex in layer:
                if not vertex.data.rail:
                    rows[vertex.data] = lowest = max(round(self.grx[vertex].x[way]), lowest + 1)
        top, bottom = min(rows.values(), default=0), max(rows.values(), default=0)
        rows |= {spot: spot.rail + (top if spot.rail < 0 else bottom) for spot in self.spots if spot.rail}
        used = sorted(set(rows.values()))
        return {spot: used.index(row) for spot, row in rows.items()}


def _untidiness(rows: dict[Spot, int]) -> float:
    """Crossings count most, and then bends, height and detours."""
    columns: dict[int, list[tuple[int, int]]] = {}
    for spot, row in rows.items():
        columns.setdefault(spot.column, []).extend((rows[source], row) for source in spot.sources)
    score = 2.0 * max(rows.values())
    taken = {(spot.column, row) for spot, row in rows.items()}
    for spot, row in rows.items():  # a wire can enter a circle from above or below only if the way is free
        if len(spot.sources) > 1:
            score += sum(2 for source in spot.sources if rows[source] != row and (spot.column, rows[source]) in taken)
    for wires in columns.values():
        score += sum(10 for (a, b), (c, d) in itertools.combinations(wires, 2) if (a - c) * (b - d) < 0)
        score += sum(1 + 0.2 * abs(a - b) for a, b in wires if a != b)
    return score


def _vertex(data: Any) -> Any:
    vertex = Vertex(data)
    vertex.view = VertexViewer(1, 1)
    return vertex
