"""Tracing a value that is a true gradient, but not the one that is needed, back to the line that chose it."""

from collections import Counter

import numpy as np

from minirnn.check.debugger.events import Event, descendants, in_order
from minirnn.check.debugger.facts import Fact, same, same_factor
from minirnn.check.debugger.judging import Judgement
from minirnn.check.debugger.shares import missing_share, unvisited_steps
from minirnn.check.debugger.slips import Slip, as_gradient, main, maker_of, name_of, slip_at, times
from minirnn.check.debugger.sums import is_addition, parts_of, scaling
from minirnn.check.debugger.truth import Floats, only_moves, sources_of


def trace_back(judgement: Judgement, event: Event, want: Floats, reader: Event | None) -> Slip | None:
    """`reader` was given `event`, and needed `want`."""
    trail: list[tuple[Event, Floats]] = []  # the copies on the way, latest first
    while True:
        scaled = scaling(event)
        if scaled and event not in judgement.sound and _ratio(event.value, want):
            return slip_at(event, f"`{event.label}` {times(_ratio(event.value, want))}.", want)
        if scaled and (event not in judgement.sound or not same_factor(judgement.facts_of[event][0].factor, 1) or scaled[0] in judgement.sound):  # fmt: skip
            event, want = scaled[0], want.reshape(scaled[0].ids.shape) / scaled[1]
        elif only_moves(event):
            trail.append((event, want))
            if _is_shuffled(event.value, want) and not _parent_is_shuffled(event, want):
                return slip_at(event, _misplaced(event, want), want)
            inner = _wrong_part(event, want)
            if inner is None:
                return slip_at(event, f"Part of `{event.label}` is left at zero, and should not be.", want)
            event, want = inner
        else:
            return _at_source(judgement, event, want, trail, reader)


def _at_source(
    judgement: Judgement, event: Event, want: Floats, trail: list[tuple[Event, Floats]], reader: Event | None
) -> Slip | None:
    """`event` was computed, and not just copied. Is it at fault, or is the line that picked it?"""
    if not event.value.any() and not is_addition(event):
        return _never_filled(judgement, event, want, trail, reader)
    needed = judgement.facts.matching(want, judgement.factors)
    have = judgement.facts_of[event]
    partial = [fact for fact in have if any(fact.is_about(other) for other in needed) and fact.missing]
    at_hand = judgement.holding(want, before=reader)
    whole_trail = [(e, w) for e, w in trail if e.site]

    if have and (at_hand or (judgement.is_used_rightly(event) and not partial)):
        pickers = [e for e, _ in whole_trail if not judgement.is_used_rightly(e) and e.time > at_hand[0].time] if at_hand else [e for e, _ in whole_trail if not judgement.is_used_rightly(e)]  # fmt: skip
        picker = pickers[-1] if pickers else reader or event
        if not (partial and reader is None):
            return _mistaken(picker, event, have, want, needed)
    if partial:
        return missing_share(judgement, event, min(partial, key=lambda fact: len(fact.missing)))
    if is_addition(event) and not (have and not _has_term_of(judgement, event, needed)):
        return _wrong_sum(judgement, event, want, needed)
    if ratio := _ratio(event.value, want):
        return slip_at(event, f"`{event.label}` {times(ratio)}.", want, maker_of(needed))
    renamed = [e for e, _ in whole_trail if e.site and e.site.target and e.operation in ("name", "copy") and e.name and _is_plain_assignment(e)]  # fmt: skip
    return _mistaken(renamed[-1] if renamed and have else event, event, have, want, needed)


def _is_plain_assignment(event: Event) -> bool:
    """As in `da = dh`, and not in passing a result out of a function."""
    return event.context.sites[:-1] == event.parents[0].context.sites[:-1] and "return" not in type(event.site and event.site.statement).__name__.lower()  # fmt: skip


def _mistaken(culprit: Event, event: Event, have: list[Fact], want: Floats, needed: list[Fact]) -> Slip:
    wanted = as_gradient(main(needed)) if needed else "another gradient"
    if have:
        message = f"{name_of(event)} is {as_gradient(main(have))}, but it is used where {wanted} is needed."
    else:
        message = f"{name_of(event)} is used where {wanted} is needed, and has other numbers."
    slip = slip_at(culprit, message, undoes=maker_of(have) or maker_of(needed))
    slip.got, slip.true = event.value, want
    return slip


def _has_term_of(judgement: Judgement, total: Event, needed: list[Fact]) -> bool:
    return any(fact.is_about(other) for term in parts_of(total)[1] for fact in judgement.facts_of[term] for other in needed)  # fmt: skip


def _wrong_sum(judgement: Judgement, total: Event, want: Floats, needed: list[Fact]) -> Slip | None:
    """A running total is wrong: a term doesn't belong in it, or was added in the wrong way."""
    additions, terms = parts_of(total)
    terms = [term for term in terms if term.value.any()]
    if _is_shuffled(total.value, want):
        first = terms[0]
        return slip_at(first, _misplaced(total, want), undoes=maker_of(needed))
    counted: Counter[object] = Counter()
    for term in terms if needed else ():
        adder = next(e for e in additions if is_addition(e) and e in descendants([term], only_moves) | {c for d in descendants([term], only_moves) for c in d.children})  # fmt: skip
        belonging = [fact for fact in judgement.facts_of[term] if any(fact.is_about(other) for other in needed)]
        if not belonging:
            return _stray_term(judgement, term, adder, needed[0])
        counted.update(belonging[0].uses)
        if max(counted.values()) > 1 and adder not in judgement.sound:
            return slip_at(adder, f"This adds a share to `{total.label}` that it already has.", undoes=maker_of(needed))
    for addition in additions:
        if is_addition(addition) and addition not in judgement.sound and addition.value.any():
            if addition.operation != "add":
                return slip_at(addition, f"This takes a share away from `{addition.label}`: the sign is wrong.")
            if not needed:
                break
            return slip_at(addition, f"`{addition.label}` adds up gradients that don't belong together.")
    return slip_at(total, f"`{total.label}` is made from right gradients, but has the wrong numbers.", want)


def _stray_term(judgement: Judgement, term: Event, adder: Event, needed: Fact) -> Slip | None:
    """Guess which share `term` stands in for, by nearness in the forward pass, and trace that."""
    if not term.parents:
        return slip_at(adder, f"`{adder.label}` starts from numbers that are not zero.")
    have = judgement.facts_of[term] or judgement.facts.proportional(term.value)
    time = max((use.reader.time for fact in have for use in fact.uses), default=judgement.loss.time)
    shares = [Fact(needed.variable, frozenset([use]), needed.positions, needed.factor) for use in needed.uses]
    shares.sort(key=lambda fact: (not _ratio(term.value, fact.value), abs(next(iter(fact.uses)).reader.time - time)))
    want = shares[0].value
    if want.size != term.ids.size:
        return slip_at(adder, f"`{term.label}` is not a share of `{adder.label}`.")
    start = next(parent for parent in adder.parents if parent in descendants([term], only_moves))
    return trace_back(judgement, start, want.reshape(start.ids.shape), adder)


def _never_filled(
    judgement: Judgement, zeros: Event, want: Floats, trail: list[tuple[Event, Floats]], reader: Event | None
) -> Slip | None:
    """Zeros, where a gradient should be."""
    stores = [parent for event, _ in trail for parent in event.parents if parent.context.rounds and parent.value.any()]
    needed = judgement.facts.matching(want, judgement.factors)
    if (
        stores
        and needed
        and (slip := unvisited_steps(judgement, stores, sorted(needed[0].uses, key=lambda use: use.reader.time)))
    ):
        return slip
    if at_hand := judgement.holding(want):
        return slip_at(at_hand[-1], f"`{at_hand[-1].label}` is right, but it never reaches the result.")
    computed = [e for e in judgement.memory.events if e.time > judgement.loss.time and e.ids.size and e.site and e.name and any(fact.variable is other.variable for fact in judgement.facts.matching(e.value, judgement.factors) for other in needed)]  # fmt: skip
    if computed and not zeros.parents:
        return slip_at(computed[0], f"`{computed[0].label}` is computed here, but it never reaches the result.")
    culprit = zeros if zeros.site or not reader else reader
    return slip_at(culprit, f"`{zeros.label}` is all zeros, and the gradient that it stands for is not.", want)


def _wrong_part(event: Event, want: Floats) -> tuple[Event, Floats] | None:
    """The parent that the worst entry was copied from, and what that parent should have been."""
    sources = sources_of(event)
    assert sources is not None
    errors = np.abs(np.nan_to_num(event.value - want, nan=np.inf)).ravel()
    wrong = errors > 1e-7 * np.abs(want).max()
    filled = wrong & (event.value.ravel() != 0)
    candidates = sources.ravel()[filled if filled.any() else wrong]
    for parent in in_order(event.parents):
        if np.isin(candidates, parent.ids).any():
            wanted = dict(zip(sources.ravel().tolist(), want.ravel().tolist(), strict=True))
            pairs = zip(parent.ids.ravel().tolist(), parent.value.ravel().tolist(), strict=True)
            return parent, np.reshape([wanted.get(number, value) for number, value in pairs], parent.ids.shape)
    return None


def _is_shuffled(got: Floats, want: Floats) -> bool:
    return not same(got, want) and same(np.sort(got, axis=None), np.sort(want, axis=None))


def _parent_is_shuffled(event: Event, want: Floats) -> bool:
    """Did `event` only pass on a muddle that was made earlier?"""
    return len(event.parents) == 1 and same(event.parents[0].value, event.value)


def _misplaced(event: Event, want: Floats) -> str:
    if event.value.ndim == 2 and event.value.T.shape == want.shape and same(event.value.T, want):
        return f"`{event.label}` has the right numbers, but transposed."
    return f"`{event.label}` has the right numbers, but in the wrong places."


def _ratio(got: Floats, want: Floats) -> float:
    """The constant by which `got` differs from `want`, or 0 if there is none."""
    if got.size != want.size or not want.any():
        return 0.0
    ratio = float(got.ravel() @ want.ravel() / (want * want).sum())
    return ratio if (want.size > 1 or same_factor(abs(ratio), 1)) and same(got, ratio * want) else 0.0
