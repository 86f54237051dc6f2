"""A gradient lacks a share. Was that share overwritten, never read, never computed, or dropped on purpose?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from minirnn.check.debugger.events import Event, ancestors, descendants, in_order
from minirnn.check.debugger.facts import Fact, same
from minirnn.check.debugger.judging import Judgement
from minirnn.check.debugger.slips import Slip, described, name_of, slip_at, with_site
from minirnn.check.debugger.sums import is_addition, parts_of
from minirnn.check.debugger.truth import Use, only_moves


def missing_share(judgement: Judgement, total: Event, fact: Fact) -> Slip:
    """`total` is the `fact`, which is only some of a gradient."""
    missing = sorted(fact.missing, key=lambda use: use.reader.time)
    additions, terms = parts_of(total)
    lost = _computed(judgement, fact, total)
    slip = (
        _reset(terms, missing)
        or _forwards(judgement, total, missing)
        or (_dropped(judgement, total, lost) if lost else None)
        or unvisited_steps(judgement, [term for term in terms if term.value.any()], missing, fact)
        or _left_out(judgement, total, fact, missing)
    )
    if not slip.truncates:
        reader = with_site(missing[-1].reader)
        where = f"on line {reader.site.line}" if reader.site else "elsewhere in forward"
        when = "" if reader.step is None else f", at step {reader.step}"
        variable = missing[-1].operand if fact.variable.event.site is None else fact.variable.event
        slip.message += f" {name_of(variable)} is also used {where}{when}, and that part never arrives."
        slip.undoes = reader.site
        slip.got, slip.true = total.value, replace(fact, uses=fact.uses | {*missing}).value.reshape(total.ids.shape)
    return slip


def unvisited_steps(
    judgement: Judgement, terms: Sequence[Event], missing: Sequence[Use], fact: Fact | None = None
) -> Slip | None:
    """If a loop's rounds each add one term, and there are too few rounds, the fault is in the loop's first line."""
    looped = [term for term in terms if term.context.rounds]
    if not looped or not missing[-1].reader.context.rounds or missing[-1].reader.context.rounds == ():
        return None
    loop = looped[-1].context.rounds[-1].loop
    if fact and missing[0].term is not None:
        truncates = _is_window(fact)
    else:
        visited = _rounds(judgement, loop)
        steps = _rounds(judgement, missing[-1].reader.context.rounds[-1].loop)
        if visited >= steps or len({term.context.rounds for term in looped}) < min(2, visited):
            return None
        earliest = all(use.reader.context.rounds[-1].number < steps - visited for use in missing if use.reader.context.rounds)  # fmt: skip
        truncates = steps - visited > 1 and (earliest or fact is None)
    if truncates:
        return Slip(
            loop, None, "This loop stops before the first step, so earlier steps get no gradient.", truncates=True
        )
    return Slip(loop, missing[-1].reader.step, "This loop leaves out a step.")


def _rounds(judgement: Judgement, loop: object) -> int:
    events = judgement.memory.events
    return max(round.number + 1 for event in events for round in event.context.rounds if round.loop is loop)


def _is_window(fact: Fact) -> bool:
    """Does each term of the loss go back by the same number of steps, or as far as it can?"""
    by_term: dict[int | None, list[Use]] = defaultdict(list)
    for use in sorted(fact.variable.shares, key=lambda use: -use.reader.time):
        by_term[use.term].append(use)
    present = {term: [use in fact.uses for use in uses] for term, uses in by_term.items() if term is not None}
    window = max(map(sum, present.values()))
    return all(flags == [k < window for k in range(len(flags))] for flags in present.values())


def _reset(terms: Sequence[Event], missing: list[Use]) -> Slip | None:
    """Zeroing the carry under an `if`, inside the loop, is truncation."""
    for term in terms:
        if not term.value.any() and not term.parents and term.context.rounds and term.site and term.site.conditional:
            slip = slip_at(term, "The gradient is set to zero here, so it goes no further back.")
            slip.truncates, slip.cut = True, missing
            return slip
    return None


def _forwards(judgement: Judgement, total: Event, missing: Sequence[Use]) -> Slip | None:
    """The share comes from a step that the loop has yet to reach."""
    if not total.context.rounds or total in judgement.forward:
        return None
    loop, number, step = total.context.rounds[-1]
    later = [r for e in judgement.backward for r in e.context.rounds if r.loop is loop and r.number == number + 1]
    if number == 0 and later and step is not None and later[0].step == step + 1 == missing[-1].reader.step:
        return Slip(loop, step, "This loop runs forwards in time, but each step needs the gradient from the next.")
    return None


def _computed(judgement: Judgement, fact: Fact, total: Event) -> Event | None:
    """The last value, before `total`, in which the code had a share that `total` lacks."""
    inside, missing = ancestors([total], lambda event: is_addition(event) or only_moves(event)), set(fact.missing)
    for event in reversed(judgement.memory.events[: total.time]):
        if event.ids.size == total.ids.size and event not in inside and event not in judgement.forward and event.site:
            facts = judgement.facts_of[event] or judgement.facts.matching(event.value, judgement.factors)
            if any(other.is_about(fact) and other.uses & missing for other in facts):
                return event
    return None


def _dropped(judgement: Judgement, total: Event, lost: Event) -> Slip:
    """The code had the share, in `lost`, and then didn't add it."""
    additions, terms = parts_of(total)
    parts = in_order([*additions, *terms])
    never_read = not [child for e in descendants([lost], only_moves) for child in e.children if not only_moves(child)]
    for part in parts:
        if lost.name and part.name == lost.name and part.time > lost.time and part.site:
            if not part.context.rounds or part.context.sites[:-1] == lost.context.sites[:-1]:
                return slip_at(part, f"This replaces what `{part.name}` held, and doesn't add to it.")
    at_store = slip_at(lost, f"`{lost.label}` is computed here, and never read.")
    at_sum = slip_at(_widest_sum(total), f"`{total.label}` lacks a share, which is in `{lost.label}`.")
    stale = [term for term in terms if not term.value.any() and not term.parents]
    if stale and never_read:
        at_store.message = f"`{lost.label}` is computed here and never read, while `{stale[0].label}` stays at zero."
        at_store.also = [at_sum]
        return at_store
    if lost.context.rounds != total.context.rounds or lost.context.sites[:-1] != total.context.sites[:-1]:
        at_sum = slip_at(_nearest_sum(judgement, total, lost), at_sum.message)
    if never_read:
        at_sum.message = f"`{total.label}` lacks a share. That is computed as {described(lost)}, and never read."
        at_sum.also = [at_store]
    return at_sum


def _widest_sum(total: Event) -> Event:
    while total.operation == "name" and total.parents[0].site:
        total = total.parents[0]
    return total


def _nearest_sum(judgement: Judgement, total: Event, lost: Event) -> Event:
    """Of the lines that put `total` together, the last one in the same round as `lost`, if any came after it."""
    additions, terms = parts_of(total)
    alike = [e for e in in_order([*additions, *terms]) if e.context.rounds == lost.context.rounds and e.site and e.value.any()]  # fmt: skip
    alike = [e for e in alike if e.context.sites[:-1] == lost.context.sites[:-1] and e.fresh]
    return alike[-1] if alike else _widest_sum(total)


def _left_out(judgement: Judgement, total: Event, fact: Fact, missing: Sequence[Use]) -> Slip:
    """Nothing computes the share. Blame the line that gathers the shares most like it."""
    additions, terms = parts_of(total)
    for term in terms:
        if not term.value.any() and term in judgement.carrying and term.parents:
            zeroed = in_order(e for e in ancestors([term], lambda e: not e.value.any()) if e in judgement.carrying and not e.value.any())  # fmt: skip
            if (
                any(parent.value.any() for parent in zeroed[0].parents)
                and zeroed[0].context.rounds != total.context.rounds
            ):
                return slip_at(zeroed[0], f"`{zeroed[0].label}` comes out as zero.")
    reader = missing[-1].reader

    def likeness(part: Event) -> tuple[bool, bool, int]:
        uses = [use for other in judgement.facts_of[part] if other.is_about(fact) for use in other.uses]
        same_round = bool(uses) and all(use.reader.context.rounds == reader.context.rounds for use in uses)
        same_kind = same_round and all(use.reader.operation == reader.operation for use in uses)
        return same_round, same_kind and len(uses) > 1, part.time

    parts = [part for part in (*additions, *terms) if part.site and (part.fresh or not same(part.value, part.parents[0].value) or part is total or part.name)]  # fmt: skip
    parts = [part for part in parts if part.fresh or _is_assigned_here(part)] or parts or [total]
    culprit = max(parts, key=likeness)
    return slip_at(culprit, f"`{culprit.label}` lacks a share.")


def _is_assigned_here(event: Event) -> bool:
    return bool(event.name) and event.context.sites[:-1] == event.parents[0].context.sites[:-1] and type(event.site and event.site.statement).__name__ == "Assign"  # fmt: skip
