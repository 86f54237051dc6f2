"""Finding the first wrong line.

Most mistakes make a value that is no gradient at all, and the earliest such value shows where. The others make
a true gradient of the wrong thing, or leave out a share. Those are traced back in `tracing_back.py`.
"""

import numpy as np

from minirnn.check.debugger.events import Event, ancestors, descendants, in_order
from minirnn.check.debugger.facts import Fact, same_factor
from minirnn.check.debugger.judging import Judgement
from minirnn.check.debugger.pairing import Pair
from minirnn.check.debugger.rewriting import Site
from minirnn.check.debugger.slips import Slip, as_gradient, described, maker_of, name_of, slip_at, times, with_site
from minirnn.check.debugger.sums import scaling
from minirnn.check.debugger.tracing_back import trace_back
from minirnn.check.debugger.truth import only_moves
from minirnn.check.debugger.what_if import Repair, Statement


def first_slip(judgement: Judgement) -> Slip | None:
    """A real fault if there is one, and otherwise a truncation."""
    suspects = judgement.suspects()
    wrong = [pair for pair in judgement.pairs if not pair.right and pair.result.event]
    if carrying := [event for event in suspects if event in judgement.carrying]:
        if early := _scaled_start(judgement, suspects, carrying[0]):
            return early
        return _explain(judgement, carrying[0])
    if start := _wrong_start(judgement, suspects):
        return start
    slips = [(pair, slip) for pair in wrong if (slip := _examine(judgement, pair))]
    if truncations := [slip for _, slip in slips if slip.truncates]:
        # Where the loop stops early, the carry that is handed back is sound, but belongs to a later step.
        faults = [slip for pair, slip in slips if not slip.truncates and pair.result.event not in judgement.sound]
        return [*faults, *truncations][0]
    return slips[0][1] if slips else None


def _examine(judgement: Judgement, pair: Pair) -> Slip | None:
    """Every value on the way is sound, so the fault is in how the result was put together."""
    event = pair.result.event
    assert event
    if not pair.fits:
        shapes = f"has shape {event.ids.shape}, but {pair.leaf.names[0]} has shape {pair.true.shape}"
        advice = (
            "It is transposed." if event.ids.shape == pair.true.shape[::-1] else "A gradient has its weight's shape."
        )
        made = next(e for e in _through_names(event) if e.operation != "name")
        return slip_at(made, f"`{pair.name}` {shapes}. {advice}")
    want = (pair.scale * pair.true).reshape(event.ids.shape)
    if pair.result.applied and np.allclose(event.value, -want, 1e-6, 0):
        return slip_at(pair.result.applied, "This update has the wrong sign: it moves the weight uphill.")
    return trace_back(judgement, event, want, pair.result.applied)


def _explain(judgement: Judgement, first: Event) -> Slip:
    """`first` is made from sound values, and is not one itself."""
    result = _result_of(judgement, first)
    undoes = maker_of(_incoming(judgement, first))
    statement = Statement(judgement, result)
    if not np.isfinite(first.value).all():
        return slip_at(first, f"`{first.label}` is NaN or infinite here.", undoes=undoes)
    multiple = _multiple(judgement, result)
    repair = statement.repair()
    if repair and not (multiple and repair.kind == "sign"):
        slip = _from_repair(judgement, repair, result)
        slip.undoes = slip.undoes or undoes
        return slip

    nearest = multiple or _nearest(judgement, result, first)
    true = None if nearest is None else (nearest.value / nearest.factor).reshape(result.ids.shape)
    if multiple:
        message = f"`{result.label}` {times(multiple.factor)}: that is the only thing between it and {as_gradient(multiple)}."  # fmt: skip
    else:
        message = f"`{result.label}` is made from right gradients, but is not the gradient of anything in forward."
        if nearest:
            message += f" It is nearest to {as_gradient(nearest)}."
    slip = slip_at(result, message, true, undoes)
    if first.site:
        slip.site = _outside_trusted(judgement, first)
    if helper := _doubtful_helper(judgement, statement, multiple):
        line = f"line {slip.site.line}" if slip.site else "the next line"
        message = f"`{helper.label}` is not the slope of any forward line, and {line} goes wrong where it is used."
        before = Slip(_outside_trusted(judgement, helper), helper.step, message, undoes, slip.got, slip.true, [slip])
        return slip if before.site and slip.site and before.site.statement is slip.site.statement else before
    return slip


def _from_repair(judgement: Judgement, repair: Repair, result: Event) -> Slip:
    operand, true = repair.operand, repair.fact.value.reshape(result.ids.shape)
    if repair.kind == "gradient" and (slip := trace_back(judgement, operand, repair.value, repair.reader)):
        return slip
    if repair.kind == "transpose":
        message = f"{name_of(operand)} is the wrong way round here. A transpose is missing, or is one too many."
        if not (operand.name or operand.site):
            message = "A matrix is the wrong way round here. A transpose is missing, or is one too many."
    elif repair.kind == "sign":
        message = "One of the terms here has the wrong sign."
    else:
        message = _wrong_value(judgement, repair)
    slip = slip_at(result, f"{message} `{result.label}` should be {as_gradient(repair.fact)}.", true)
    place = repair.reader
    if repair.kind != "sign" and operand not in judgement.forward and only_moves(operand) and operand.site:
        fetches = [e for e in _fetches(judgement, operand) if e.site and e not in judgement.cleared]
        chosen = [e for e in fetches if e.operation != "name" or e.statement != result.statement]
        place = chosen[-1] if chosen and repair.kind != "value" else next(iter(chosen), place)
    slip.site = _outside_trusted(judgement, with_site(place))
    return slip


def _wrong_value(judgement: Judgement, repair: Repair) -> str:
    read, wanted = judgement.values.equal_to(repair.operand.value), repair.source
    assert wanted
    subject = name_of(repair.operand) if repair.operand.name or repair.operand.site else "An operand"
    if read is None and not repair.operand.value.any():
        return f"{subject} is all zeros here, where a value from the forward pass is needed."
    if read is None:
        return f"{subject} holds numbers that this forward pass never used. Is it stale, or changed since?"
    if read.context.sites == wanted.context.sites and read.site or not (read.context.rounds and wanted.context.rounds):
        if read.context.rounds or wanted.context.rounds:
            direction = "later" if wanted.time < read.time else "earlier"
            if read.site is wanted.site or not (read.parents and wanted.parents):
                return f"{subject} is from the wrong step: it is {direction} than the one that belongs here."
    return f"{subject} is the wrong value for this line: it holds {described(read)}."


def _fetches(judgement: Judgement, event: Event) -> list[Event]:
    """The names and indices by which backward got hold of a forward value, latest first."""
    found = []
    while event not in judgement.forward and only_moves(event) and event.time > judgement.loss.time - 0:
        found.append(event)
        if len(event.parents) != 1:
            break
        event = event.parents[0]
    return found


def _scaled_start(judgement: Judgement, suspects: list[Event], before: Event) -> Slip | None:
    """A first gradient that is off by a factor, as when the loss is a mean and the gradient a sum."""
    for event in suspects:
        if event.time < before.time and event not in judgement.carrying and _multiple(judgement, event):
            if judgement.is_slope(event) is None:
                return _explain_start(judgement, event)
    return None


def _wrong_start(judgement: Judgement, suspects: list[Event]) -> Slip | None:
    """Nothing sound leads to these values, so the very first gradient is wrong."""
    for event in suspects:
        if _multiple(judgement, event):
            return _explain_start(judgement, event)
    for event in suspects:
        result = _result_of(judgement, event)
        if judgement.is_slope(result) is None or event is suspects[-1]:
            return _explain_start(judgement, event)
    return None


def _explain_start(judgement: Judgement, event: Event) -> Slip:
    scaled = descendants([event], lambda e: scaling(e) is not None and e.ids.size == event.ids.size)
    slip = _explain(judgement, in_order(scaled)[-1] if _multiple(judgement, event) else event)
    slip.undoes = slip.undoes or with_site(judgement.loss).site
    if _multiple(judgement, event):
        slip.message += " Check that it matches the loss: a mean, a half or a sign there belongs here too."
    return slip


def _result_of(judgement: Judgement, first: Event) -> Event:
    """The last thing that `first`'s own statement makes from it, short of adding it to a running total."""
    same_line = descendants([first], lambda e: e.statement == first.statement and e.operation not in ("name", "store"))
    suspects = set(judgement.suspects())
    return in_order(e for e in same_line if e in suspects or e is first or scaling(e) or (only_moves(e) and e.fresh))[
        -1
    ]


def _incoming(judgement: Judgement, event: Event) -> list[Fact]:
    """What the latest sound value behind `event` is a gradient of."""
    behind = ancestors([event], lambda e: e not in judgement.sound and e not in judgement.forward) & judgement.sound
    return judgement.facts_of[in_order(behind)[-1]] if behind else []


def _multiple(judgement: Judgement, event: Event) -> Fact | None:
    if np.count_nonzero(event.value) < 2:  # any two numbers are multiples of each other
        return None
    facts = [fact for fact in judgement.facts.proportional(event.value) if not same_factor(fact.factor, 1)]
    return min(facts, key=lambda f: (bool(f.missing), abs(np.log(abs(f.factor))), -f.variable.event.time), default=None)


def _nearest(judgement: Judgement, result: Event, first: Event) -> Fact | None:
    """The likeliest thing for `result` to be meant as: a gradient from just behind the one that came in."""
    incoming = _incoming(judgement, first)
    nearby = frontier = {fact.variable.event for fact in incoming} or {judgement.loss}
    for _ in range(7):
        frontier = {parent for event in frontier for parent in event.parents}
        nearby = nearby | frontier
    readers = [f for f in judgement.facts.by_size[result.ids.size] if any(use.reader in nearby for use in f.uses)]
    scores = {}
    for fact in [fact for fact in readers if len(fact.uses) == 1 or not fact.missing][:200]:
        value = fact.value
        if not judgement.holding(value, before=first):
            distance = np.linalg.norm(value - result.value.ravel())
            scores[fact] = distance / (np.linalg.norm(value) + np.linalg.norm(result.value))
    return min(scores, key=scores.__getitem__, default=None)


def _doubtful_helper(judgement: Judgement, statement: Statement, multiple: Fact | None) -> Event | None:
    """A value that another line prepared for this statement, and that nothing speaks for."""
    helpers = [event for event in statement.events if event not in judgement.carrying and event.fresh and event.site]
    for event in helpers:
        leaves_its_line = any(child.statement != event.statement for child in event.children)
        if not leaves_its_line or event.statement == statement.result.statement:
            continue
        if event in judgement.cleared or judgement.is_forward_value(event):
            continue
        factor = judgement.is_slope(event)
        if multiple and factor is not None and same_factor(factor, multiple.factor):
            return event
        if factor is None and not multiple and not any(judgement.is_slope(later) for later in helpers if event in ancestors([later])):  # fmt: skip
            return event
    return None


def _outside_trusted(judgement: Judgement, event: Event) -> Site | None:
    """A small function that gives right results when it is called from elsewhere isn't at fault. Its caller is."""
    sites = event.context.sites
    if len(sites) > 1 and event.site in judgement.trusted:
        callers = {e.context.sites[-2:-1] for e in judgement.cleared | judgement.forward if e.site is event.site}
        if (sites[-2],) not in callers:
            return sites[-2]
    return event.site


def _through_names(event: Event) -> list[Event]:
    found = [event]
    while found[-1].operation == "name":
        found.append(found[-1].parents[0])
    return found
