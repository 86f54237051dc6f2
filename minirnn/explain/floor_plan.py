"""A circuit on a grid: which column and row each part has, and which way each wire goes."""

import itertools

from minirnn.explain.circuit import Circuit
from minirnn.explain.layout import Spot, choose_rows
from minirnn.explain.wires import Part


class FloorPlan:
    """`spots[part]` is where the part stands, and then where its wire crosses each column before its last user's."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.spots = {part: [Spot(column)] for part, column in _columns(circuit).items()}
        for source, user in circuit.links():
            trunk = self.spots[source]
            while trunk[-1].column < self.spots[user][0].column - 1:
                trunk.append(Spot(trunk[-1].column + 1, [trunk[-1]]))
            self.spots[user][0].sources.append(self.way(source, user)[-2])
        self.lay_rails()
        self.all = [spot for trunk in self.spots.values() for spot in trunk]
        choose_rows(self.all)

    def way(self, source: Part, user: Part) -> list[Spot]:
        end = self.spots[user][0]
        return [*[spot for spot in self.spots[source] if spot.column < end.column], end]

    def lay_rails(self) -> None:
        """Each state runs straight through. Of several, the first runs along the bottom, as an LSTM's h does."""
        circuit = self.circuit
        states = list(zip(circuit.step.state, circuit.outputs, strict=False))
        rails = [-1] if len(states) == 1 else [1, *range(1 - len(states), 0)]
        taken: list[Part] = []
        for rail, (before, after) in sorted(zip(rails, states, strict=True), key=lambda pair: pair[0]):
            route = circuit.shortest_route(before, after, avoiding=taken)
            taken += route
            for source, user in itertools.pairwise(route):
                for spot in self.way(source, user):
                    spot.rail = rail
        x = circuit.step.x
        if x in self.spots and len(self.spots[x]) == 1 and all(user in taken for user in circuit.users(x)):
            self.spots[x][0].rail = 2  # the input comes in from below


def _columns(circuit: Circuit) -> dict[Part, int]:
    """Each part stands as early as it can, which lines the gates up. But a weight waits until it is needed."""
    columns: dict[Part, int] = {}
    for part in circuit.parts:
        first = 0 if part.kind == "input" else 1  # column 0 is outside the cell
        columns[part] = max((columns[source] + 1 for source in part.sources), default=first)
    columns |= dict.fromkeys(circuit.outputs, max(columns.values()))
    from_weights: list[Part] = []
    for part in circuit.parts:
        if part.kind not in ("input", "output") and all(source in from_weights for source in part.sources):
            from_weights.append(part)
    for part in reversed(from_weights):
        columns[part] = min(columns[user] for user in circuit.users(part)) - 1
    return columns
