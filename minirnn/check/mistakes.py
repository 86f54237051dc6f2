"""The mistakes that `diagnose` can name, and the ways in which each gets written."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from minirnn.check.small_problems import SequenceFlags
from minirnn.ops import cells
from minirnn.ops.cell import Cell


class Mistake(NamedTuple):
    what: str
    hint: str


MISTAKES = {
    "wrong-forward": Mistake(
        "Forward doesn't compute this cell.",
        "Set backward aside, and hold each line of forward against the equations.",
    ),
    "dh-not-carried": Mistake(
        "The gradient of h never gets from one step to the step before.",
        "List everything that reads h[t] in forward. Each of them owes it a gradient.",
    ),
    "dc-not-carried": Mistake(
        "The cell state's gradient starts afresh at each step.",
        "In how many places does forward use c[t]? Count the terms in your gradient for it.",
    ),
    "dy-not-added": Mistake(
        "The gradients of the earlier steps' outputs never enter.",
        "Which steps' outputs can the loss see? Follow each of them into your loop.",
    ),
    "final-dc-ignored": Mistake(
        "The gradient of the final cell state is dropped.",
        "Backward is given three gradients. Find where each one is first used.",
    ),
    "activation-applied-twice": Mistake(
        "A slope is taken at the activated value, as if that were the pre-activation.",
        "Look at what forward saved. Is it from before the activation, or from after?",
    ),
    "gate-derivative-missing": Mistake(
        "A gate's gradient skips the slope of its activation.",
        "The weights feed the pre-activation. What lies between that and the gate?",
    ),
    "tanh-c-derivative-missing": Mistake(
        "The gradient goes from h to c as if there were no tanh between them.",
        "Write h as a function of c, and differentiate all of it.",
    ),
    "dc-missing-forget": Mistake(
        "The cell state's gradient goes back a step without being scaled.",
        "If the previous cell state rises by 1, by how much does the new one rise?",
    ),
    "weight-grad-overwritten": Mistake(
        "A weight's gradient holds one step's share, not the total.",
        "How many times does forward use each weight?",
    ),
    "h-off-by-one": Mistake(
        "A gradient is formed with the h of the wrong step.",
        "Which h was multiplied by u during step t?",
    ),
    "c-off-by-one": Mistake(
        "A gradient is formed with the cell state of the wrong step.",
        "What exactly did the forget gate multiply?",
    ),
    "index-wraps": Mistake(
        "At the first step, the last step's state is read as the previous one.",
        "Work out by hand what each index in your loop refers to when t is 0.",
    ),
    "missing-transpose": Mistake(
        "The gradient goes back through u in the same direction as the values went forward.",
        "A square matrix fits either way round. Redo the shapes as if it weren't square.",
    ),
    "gates-swapped": Mistake(
        "Two gates have changed places.",
        "Compare the order in which forward splits the gates with the order in backward.",
    ),
    "mean-for-sum": Mistake(
        "A gradient is averaged where it should be summed.",
        "If the loss is a mean, the upstream gradient already says so. What does reuse across rows call for?",
    ),
    "mask-ignored": Mistake(
        "Backward treats a masked step as if it had run.",
        "Write down what forward does to a masked row, and differentiate just that.",
    ),
    "mask-drops-carry": Mistake(
        "A masked step stops the gradient that is passing through it.",
        "A masked step copies the state. What is the slope of a copy?",
    ),
    "reversal-not-undone": Mistake(
        "dx is left in the order of processing.",
        "Reversing is an op too, so it has a backward.",
    ),
    "mask-not-reversed": Mistake(
        "The input is reversed, and the mask isn't.",
        "After the reversal, which input does each entry of the mask describe?",
    ),
    "last-step-misplaced": Mistake(
        "The single output's gradient enters at a step that didn't produce it.",
        "For each row, at which step was y computed?",
    ),
    "gru-path-missing": Mistake(
        "One of the routes from the previous h to the new one is missing or incomplete.",
        "Draw every route from the previous h to the new h, with each factor on the way.",
    ),
    "gru-update-sign": Mistake(
        "The update gate's gradient has the wrong sign.",
        "When z grows, does h move towards the old state or towards the candidate?",
    ),
    "upstream-mutated": Mistake(
        "Backward writes into a gradient that it was given.",
        "The caller may still need that array. Which of your statements work in place?",
    ),
    "clipped-in-backward": Mistake(
        "Backward limits large gradients, so it is not linear in the upstream gradient.",
        "Backward reports the derivative. What to do about a large one is for the training loop to decide.",
    ),
}


def ways_to_go_wrong(cell: Cell, flags: SequenceFlags) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each mistake's id with the slips, for `WrongBackward`, of each way to make it in this cell."""
    lstm, gru = isinstance(cell, cells.LSTM), isinstance(cell, cells.GRU)
    gates, states = cell.gates, cell.states
    weights = ["w", "u", "b", "e"] if gru else ["w", "u", "b"]
    either, if_masked = (False, True), (False, True) if flags.masked else (False,)
    # What backward finds at a masked step depends on how forward was written.
    leftovers = {"held_values": either, "zeroed_outputs": either, "x_zeroed": either}

    def ways(mistake: str, **choices: Sequence[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        for chosen in itertools.product(*choices.values()):
            yield mistake, dict(zip(choices, chosen, strict=True))

    for s in states:
        yield from ways(
            f"d{s}-not-carried",
            not_carried=[[s]],
            carried=["zero", "masked rows", "final"],
            initial=["right", "zero", "masked rows", "final"],
            final_ignored=[[], [s]],
        )
    if lstm:
        yield from ways("dc-not-carried", dc_overwritten=[True])
    if flags.return_sequences:
        yield from ways("dy-not-added", dy_at=["last"], final_ignored=[["h"]], unmasked=[[], ["dy"]])
        yield from ways("dy-not-added", dy_at=["last", "last valid", "length - 1", "none"], unmasked=[[], ["dy"]])
        yield from ways("dy-not-added", last_dy_everywhere=[True])
    else:
        steps = ["last", "first", "first valid", "last but one", "before last valid", "length", "length - 1", "all"]
        yield from ways("last-step-misplaced", dy_at=steps, unmasked=[[], ["dy"]])
    yield from ways("activation-applied-twice", activated_twice=_subsets([*gates, "tanh_c"] if lstm else gates))
    yield from ways("gate-derivative-missing", no_slope=_subsets(gates))
    yield from ways("weight-grad-overwritten", overwritten=_subsets(weights), kept_step=[-1, 0])
    yield from ways("h-off-by-one", off_by_one=_subsets("uz" if gru else "u"), by=[1, -1])
    reading_a_previous_state = ["u", *[gate for gate in gates if gate in ("f", "z")]]
    yield from ways("index-wraps", wraps=_subsets(reading_a_previous_state), zeroed_outputs=if_masked)
    yield from ways("missing-transpose", untransposed=_subsets(gates))
    everything = [*weights, "x", *[f"{s}0" for s in states]]
    yield from ways("mean-for-sum", mean=[*_subsets(weights), everything], mean_over_time_too=either)
    uses = ["xhwube", "wube", "w", "u", "be", "wu", "xh", "x", "h", "xwube"]  # a letter for each gradient affected
    if gru:
        uses += ["xwb", "hue", "ue", "wb"]
    for pair in itertools.combinations(gates, 2):
        yield from ways("gates-swapped", swapped=[pair], swapped_in=uses)
        yield from ways("gates-swapped", misread=[pair], swapped=[pair], swapped_in=["", "xhwube"])
    if lstm:
        yield from ways("final-dc-ignored", final_ignored=[["c"]])
        yield from ways("tanh-c-derivative-missing", no_slope=[["tanh_c"]])
        yield from ways("dc-missing-forget", no_forget=_subsets(["between", "initial"]))
        yield from ways("c-off-by-one", off_by_one=[["f"]], by=[1, -1])
    if not (lstm or gru):
        yield from ways("h-off-by-one", off_by_one=[["slope"]])
    if gru:
        yield from ways("gru-path-missing", no_direct=either, no_reset=["", "h", "u", "hu", "he", "ue", "hue"])
        yield from ways("gru-update-sign", update_sign=[True])
    if flags.masked:
        yield from ways("mask-drops-carry", carry_dropped=_subsets(states))
        for dy in ([], ["dy"]):
            yield from ways("mask-ignored", unmasked=[["gates", "carry", *dy]], carry_dropped=[states, []], **leftovers)
            yield from ways("mask-ignored", unmasked=[["gates", *dy]], **leftovers)
        if not flags.return_sequences:
            unmasked = [["gates", "carry", "dy"]]
            yield from ways("mask-ignored", unmasked=unmasked, carry_dropped=[states], dy_at=["last"], **leftovers)
    if flags.go_backwards:
        yield from ways("reversal-not-undone", dx_as_processed=[True])
    if flags.go_backwards and flags.masked:
        yield from ways("mask-not-reversed", backward_mask_as_given=[True], **leftovers)


def _subsets(items: Sequence[str]) -> list[tuple[str, ...]]:
    return [chosen for size in range(1, len(items) + 1) for chosen in itertools.combinations(items, size)]
