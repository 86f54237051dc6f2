"""Asking what one wrong statement would have given with one of its operands changed.

If that makes it a true gradient, we know the kind of slip, and which operand it lies in.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from minirnn.check.debugger.events import Event, ancestors, in_order
from minirnn.check.debugger.facts import Fact, same
from minirnn.check.debugger.judging import Judgement
from minirnn.check.debugger.truth import Floats, only_moves

Edge: TypeAlias = tuple[Event, int]  # an event, and which of its parents
MOST_GRADIENTS = 400
MOST_NUMBERS = 20_000_000  # to compute for one kind of change


@dataclass
class Repair:
    kind: str  # "transpose", "sign", "value" or "gradient"
    reader: Event
    operand: Event
    value: Floats  # what the operand should have been
    source: Event | None  # the forward value that has those numbers
    fact: Fact  # what the statement then gives


class Statement:
    """The unexplained events behind `result`, which can be computed again."""

    def __init__(self, judgement: Judgement, result: Event) -> None:
        self.judgement, self.result = judgement, result
        self.events = in_order(event for event in ancestors([result], self._is_inside) if self._is_inside(event))
        edges = [(event, k) for event in self.events for k in range(len(event.parents))]
        self.edges = [edge for edge in edges if edge[0].operation != "name"]

    def repair(self) -> Repair | None:
        """The first change that gives a true gradient which the code doesn't have already."""
        kinds = [self._transposes, self._whole_gradients, self._signs, self._other_values, self._other_gradients]
        for changes in kinds:
            budget = MOST_NUMBERS
            for kind, edges, value, source in changes():
                budget -= sum(max(event.ids.size, 200) for event in self.events)
                if budget < 0:
                    break
                if fact := self._gives(dict.fromkeys(edges, value)):
                    reader, k = edges[0]
                    return Repair(kind, reader, reader.parents[k], value, source, fact)
        return None

    def _is_inside(self, event: Event) -> bool:
        """The statement's own operations are, and so are the slopes that other lines prepared for it."""
        judgement = self.judgement
        if event.recompute is None or not event.parents or event in judgement.forward:
            return False
        if event in judgement.carrying:
            if event.statement == self.result.statement:
                return event.fresh or event.parents[0].statement == event.statement or event not in judgement.sound
            return event not in judgement.cleared and not only_moves(event)
        if judgement.is_forward_value(event):
            return any(e.fresh and e.parents and e not in judgement.forward for e in (event, *event.parents))
        return True

    def _gives(self, changed: dict[Edge, Floats]) -> Fact | None:
        values: dict[Event, Any] = {}
        try:
            for event in self.events:
                if any((event, k) in changed or parent in values for k, parent in enumerate(event.parents)):
                    assert event.recompute
                    operands = [changed.get((event, k), values.get(p, p.raw)) for k, p in enumerate(event.parents)]
                    values[event] = event.recompute(*[np.copy(x) if isinstance(x, np.ndarray) else x for x in operands])
        except Exception:
            return None
        value = np.asarray(values.get(self.result, 0.0), float)
        if value.size != self.result.ids.size:
            return None
        facts = self.judgement.facts.matching(value, self.judgement.factors)
        return facts[0] if facts and not self.judgement.holding(value, before=self.events[0]) else None

    def _transposes(self) -> Iterator[tuple[str, list[Edge], Floats, None]]:
        for reader, k in self.edges:
            value = reader.parents[k].value
            if value.ndim == 2 and value.shape[0] == value.shape[1] > 1:
                yield "transpose", [(reader, k)], value.T, None

    def _signs(self) -> Iterator[tuple[str, list[Edge], Floats, None]]:
        for reader, k in self.edges:
            if reader.operation in ("add", "sub"):
                yield "sign", [(reader, k)], -reader.parents[k].value, None

    def _other_values(self) -> Iterator[tuple[str, list[Edge], Floats, Event]]:
        """Another value of the forward pass: from another step, say, or from before the activation."""
        judgement, trials = self.judgement, []
        for edges in self._groups(gradients=False):
            operand = edges[0][0].parents[edges[0][1]]
            anchor = judgement.values.equal_to(operand.value) or judgement.loss
            seen = {operand.value.tobytes()}
            others = sorted(judgement.values.by_size[operand.ids.size], key=lambda other: abs(other.time - anchor.time))
            for other in others:
                value = _in_layout(other.value, operand.value)
                if value.tobytes() not in seen:
                    seen.add(value.tobytes())
                    trials.append((len(seen), edges, value, other))
        for _, edges, value, other in sorted(trials, key=lambda trial: trial[0]):
            yield "value", edges, value, other

    def _whole_gradients(self) -> Iterator[tuple[str, list[Edge], Floats, Event]]:
        """All of a gradient, in place of some of its shares."""
        for edges in self._groups(gradients=True):
            operand = edges[0][0].parents[edges[0][1]]
            for fact in self.judgement.facts_of[operand]:
                if fact.missing:
                    whole = replace(fact, uses=fact.uses | {*fact.missing})
                    yield "gradient", edges, whole.value.reshape(operand.ids.shape), fact.variable.event

    def _other_gradients(self) -> Iterator[tuple[str, list[Edge], Floats, Event]]:
        """The gradient of another value nearby."""
        judgement = self.judgement
        for edges in self._groups(gradients=True):
            operand = edges[0][0].parents[edges[0][1]]
            own = judgement.facts_of[operand]
            time = own[0].variable.event.time if own else judgement.loss.time
            others = [*judgement.facts.by_size[operand.ids.size]]
            others.sort(key=lambda fact: abs(fact.variable.event.time - time))
            for fact in others[:MOST_GRADIENTS]:
                value = _in_layout(fact.value.reshape(fact.variable.event.ids.shape), operand.value)
                value = value * (own[0].factor if own else 1)
                if not same(value, operand.value):
                    yield "gradient", edges, value, fact.variable.event

    def _groups(self, gradients: bool) -> Iterator[list[Edge]]:
        """The places where an operand comes in: each alone, and together with those that read the same numbers."""
        judgement = self.judgement
        by_ids: dict[bytes, list[Edge]] = {}
        for reader, k in reversed(self.edges):
            operand = reader.parents[k]
            is_gradient = operand in judgement.carrying and (operand not in self.events or operand in judgement.sound)
            if is_gradient if gradients else judgement.is_forward_value(operand):
                by_ids.setdefault(operand.ids.tobytes(), []).append((reader, k))
        for edges in by_ids.values():
            yield edges
            if len(edges) > 1:
                yield from ([edge] for edge in edges)


def _in_layout(value: Floats, like: Floats) -> Floats:
    if value.ndim == 2 and value.shape != like.shape and value.T.shape == like.shape:
        return value.T
    return value.reshape(like.shape)
