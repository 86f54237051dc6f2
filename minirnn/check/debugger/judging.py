"""Sorting the values of the backward pass into the sound, the cleared and the suspect.

A value is sound if its numbers are a true gradient. It is cleared if a sound value was made from it, as
`1 - h**2` is when `da` comes out right. What is left, on the way to a wrong gradient, is suspect.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from functools import cached_property

import numpy as np

from minirnn.check.debugger.events import Event, Memory, ancestors, descendants, in_order
from minirnn.check.debugger.facts import Fact, Facts, Values, multiples, same, same_factor, sketch
from minirnn.check.debugger.pairing import Pair
from minirnn.check.debugger.sums import is_addition, is_assembly, scaling
from minirnn.check.debugger.truth import Floats, backpropagate, gradient_at, only_moves

MOST_TERMS, MOST_FACTORS, SLOPE_DEPTH = 100, 12, 6


class Judgement:
    def __init__(
        self,
        memory: Memory,
        loss: Event,
        weights: Sequence[Event],
        pairs: Sequence[Pair],
        cut: Container[tuple[Event, int]],
    ) -> None:
        self.memory, self.loss, self.pairs = memory, loss, pairs
        self.forward = ancestors([loss])
        self.ends = [pair.result.event for pair in pairs if pair.result.event]
        self.backward = in_order(ancestors(self.ends))
        self.values = Values(self.forward)
        self.gradients = backpropagate(memory, loss.ids, 1.0, cut=cut)
        depends_on_weights = self.forward & descendants(weights)
        self.facts = Facts(memory, depends_on_weights, self.gradients.uses)
        self.factors = self._factors()
        self.facts_of = self._recognise()
        if seeds := self._terms():
            terms = [backpropagate(memory, ids, seed, term, cut) for term, (ids, seed) in enumerate(seeds)]
            uses = [use for gradients in (self.gradients, *terms) for use in gradients.uses]
            self.facts = Facts(memory, depends_on_weights, uses)
            self.facts_of = self._recognise()

        self.sound = {event for event, facts in self.facts_of.items() if facts}
        self.carrying = descendants(self.sound, lambda event: event not in self.forward)  # made from a gradient
        right = [pair.result.event for pair in pairs if pair.right and pair.result.event]
        self.cleared = ancestors([*self.sound, *right], lambda event: bool(event.value.any()))
        self.trusted = {event.site for event in self.cleared | self.forward if event.fresh}

    def suspects(self) -> list[Event]:
        """Computed values that lead to a wrong gradient, earliest first. The final sums are judged apart."""
        wrong = [pair.result.event for pair in self.pairs if not pair.right and pair.result.event]
        final_sums = {event for event in ancestors(wrong, is_assembly) if is_assembly(event)}
        found = in_order(ancestors(wrong) - self.cleared - final_sums)
        return [e for e in found if e.value.any() and not only_moves(e) and not self.is_forward_value(e)]

    def is_forward_value(self, event: Event) -> bool:
        return event in self._forward_values

    def is_slope(self, event: Event) -> float | None:
        """If `event` is a multiple of the slope of some forward value by another, return the best factor."""
        slopes = self._slopes.get(event.ids.size)
        if slopes is None or not event.value.any():
            return None
        factors, hits = multiples(slopes, sketch(event.value))
        if event.ids.size == 1:  # any two numbers are multiples of each other
            hits = np.flatnonzero(np.isclose(np.abs(factors), 1, 1e-6))
        return min(factors[hits], key=lambda factor: abs(factor - 1), default=None)

    def holding(self, value: Floats, before: Event | None = None) -> list[Event]:
        """The sound values of the learner's that have these numbers."""
        found = [event for event in self.sound if before is None or event.time < before.time]
        return in_order(event for event in found if same(event.value, value))

    def is_used_rightly(self, event: Event) -> bool:
        """Has a further true gradient been worked out from this one?"""
        later = descendants([event], lambda e: e not in self.sound or same(e.value, event.value) or only_moves(e))
        children = [child for e in later if e in self.cleared for child in e.children]
        return any(child in self.sound and child not in later and not is_addition(child) for child in children)

    def _recognise(self) -> dict[Event, list[Fact]]:
        facts_of: dict[Event, list[Fact]] = defaultdict(list)
        largest = max(float(np.abs(pair.true).max(initial=0)) for pair in self.pairs)
        for event in self.backward:
            if event.operation == "name":
                facts_of[event] = facts_of[event.parents[0]]
            elif np.abs(event.value).max(initial=0) > 1e-30 * largest:
                terms = [parent for parent in event.parents if parent.value.any()]
                if event.operation == "add" and len(terms) == 2:
                    facts_of[event] = [both for a in facts_of[terms[0]] for b in facts_of[terms[1]] if (both := a.plus(b))]  # fmt: skip
                elif is_addition(event) and len(terms) == 1 and same(event.value, terms[0].value):
                    facts_of[event] = list(facts_of[terms[0]])
                facts_of[event] = facts_of[event] or self.facts.matching(event.value, self.factors)
        return facts_of

    def _factors(self) -> list[float]:
        """Code may divide by n at the very end, so that until then every gradient is n times the true one."""
        factors = [1.0]
        for pair in self.pairs:
            waiting, seen = [(pair.result.event, pair.scale)], set()
            while waiting:
                event, factor = waiting.pop()
                if event is None or event in seen:
                    continue
                seen.add(event)
                factors.append(factor)
                if scaled := scaling(event):
                    waiting.append((scaled[0], factor / scaled[1]))
                elif is_assembly(event):
                    waiting += [(parent, factor) for parent in event.parents]
        if all(pair.result.updates and not pair.right for pair in self.pairs):
            factors += self._first_factors()
        distinct = [f for k, f in enumerate(factors) if not any(same_factor(f, g) for g in factors[:k][:MOST_FACTORS * 50])]  # fmt: skip
        return distinct[:MOST_FACTORS]

    def _first_factors(self) -> list[float]:
        """When no update is right, the constant that they all leave out has to be read from the first gradient."""
        for event in self.backward:
            if event.ids.size > 1 and (facts := self.facts.proportional(event.value)):
                scaled = descendants([event], lambda e: scaling(e) is not None or only_moves(e))
                found = [fact.factor for e in in_order(scaled) for fact in self.facts.proportional(e.value)[:1]]
                return [facts[0].factor, *found]
        return []

    def _terms(self) -> list[tuple[np.ndarray, Floats]]:  # type: ignore[type-arg]
        """Code with a loop inside a loop may go back separately from each step's loss. Return each one's gradient."""
        nested = {e.context.rounds[:-1] for e in self.backward if len(e.context.rounds) > 1 and e not in self.forward}
        seeds = {}
        for event in self.backward:
            rounds, facts = event.context.rounds, self.facts_of[event]
            if facts and rounds in nested and rounds not in seeds and event not in self.forward:
                fact = max(facts, key=lambda fact: fact.variable.event.time)
                seeds[rounds] = fact.variable.event.ids.ravel()[fact.positions], fact.value / fact.factor
        return list(seeds.values()) if 1 < len(seeds) <= MOST_TERMS else []

    @cached_property
    def _forward_values(self) -> set[Event]:
        """The forward pass's own values, constants, and whatever backward has fetched or worked out again."""
        found = set(self.forward)
        for event in self.backward:
            if event in self.forward or (event in self.carrying and event.parents):
                continue
            moved = only_moves(event) and all(parent in found for parent in event.parents)
            if not event.parents or moved or self.values.equal_to(event.value):
                found.add(event)
        return found

    @cached_property
    def _slopes(self) -> dict[int, Floats]:
        """dy/da for each forward value y, and each a that it depends on entry by entry, a few operations back."""
        direct: dict[Event, list[tuple[Event, Floats]]] = defaultdict(list)
        for use in self.gradients.uses:
            reader, operand = use.reader, use.operand
            if reader.ids.size == operand.ids.size and reader.operation not in ("dot", "matmul"):
                while operand.operation == "name":
                    operand = operand.parents[0]
                dy = gradient_at(self.gradients.total, reader.ids).ravel()
                direct[reader].append((operand, np.nan_to_num(use.share.ravel() / dy)))
        found: dict[int, list[Floats]] = defaultdict(list)
        for y in list(direct):
            totals: dict[Event, Floats] = {}
            frontier = direct[y]
            for _ in range(SLOPE_DEPTH):
                for a, slope in frontier:
                    totals[a] = totals.get(a, 0) + slope
                    found[y.ids.size] += [sketch(slope), sketch(totals[a])]
                frontier = [(b, slope * more) for a, slope in frontier for b, more in direct.get(a, ())][:40]
        return {size: np.array(rows) for size, rows in found.items()}
