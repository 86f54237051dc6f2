"""How wires get from one row to another with square corners, and without running along each other.

Between two columns is a channel. A wire that changes rows goes up or down it on a track of its own.
"""

import itertools
from collections.abc import Mapping, Sequence

from minirnn.explain.layout import Spot

SPACING = 10
MOST_ORDERED = 6  # every order of this many tracks is tried
OVERLAP = 100  # what it costs, in crossings, when one wire runs along another


class Tracks:
    """`kinds` has the kind of the part at each spot that has one."""

    def __init__(self, spots: Sequence[Spot], kinds: Mapping[Spot, str]) -> None:
        self.elbows = _elbows(spots, kinds)
        self.ends: dict[Spot, list[Spot]] = {}  # where each wire turns to
        for spot in spots:
            for source in spot.sources:
                if source.row != spot.row and (source, spot) not in self.elbows:
                    self.ends.setdefault(source, []).append(spot)
        self.number: dict[Spot, int] = {}  # each turning wire's track, from the left
        self.tangled: set[int] = set()  # the columns for which no order will do, so that curves are needed
        for column in {source.column for source in self.ends}:
            self.assign(sorted((source for source in self.ends if source.column == column), key=lambda s: s.row))

    def offset(self, source: Spot) -> int:
        return 8 + SPACING * self.number.get(source, 0)

    def width(self, column: int) -> int:
        """Of the channel before this column."""
        offsets = [self.offset(source) for source in self.number if source.column == column - 1]
        if column in self.tangled:
            return 56
        if offsets:
            return max(offsets) + 20
        return 14 if column else 0

    def assign(self, sources: list[Spot]) -> None:
        costs = {(a, b): self.cost(a, b) for a, b in itertools.permutations(sources, 2)}

        def total(order: Sequence[Spot]) -> int:
            return sum(costs[pair] for pair in itertools.combinations(order, 2))

        orders = itertools.permutations(sources) if len(sources) <= MOST_ORDERED else [sources, sources[::-1]]
        order = min(orders, key=total)
        if total(order) >= OVERLAP:
            self.tangled.add(sources[0].column + 1)
        for k, source in enumerate(order):
            in_the_way = [self.number[other] for other in order[:k] if self.meet(source, other)]
            self.number[source] = max(in_the_way, default=-1) + 1

    def span(self, source: Spot) -> range:
        rows = [source.row, *[end.row for end in self.ends[source]]]
        return range(min(rows), max(rows) + 1)

    def meet(self, a: Spot, b: Spot) -> bool:
        return not set(self.span(a)).isdisjoint(self.span(b))

    def cost(self, left: Spot, right: Spot) -> int:
        """The crossings that come of putting one wire's track to the left of another's."""
        cost = int(right.row in self.span(left))
        for end in self.ends[left]:
            if end.row == right.row and right not in end.sources:
                cost += OVERLAP
            elif end.row in self.span(right) and right not in end.sources:
                cost += 1
        return cost


def _elbows(spots: Sequence[Spot], kinds: Mapping[Spot, str]) -> set[tuple[Spot, Spot]]:
    """The wires that need no track: they turn once, and enter a circle from above or below."""
    taken = {(spot.column, spot.row) for spot in spots}
    elbows = set()
    for spot in spots:
        if kinds.get(spot) == "op" and len(spot.sources) > 1:
            for source in sorted(spot.sources, key=lambda source: -abs(source.row - spot.row)):
                low, high = sorted([source.row, spot.row])
                way = {(spot.column, row) for row in range(low, high + 1) if row != spot.row}
                if way and not way & taken:
                    elbows.add((source, spot))
                    taken |= way
    return elbows
