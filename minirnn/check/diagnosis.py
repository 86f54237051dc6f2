"""Naming the mistake in a hand-written recurrent op, from its numbers alone.

The op is run on a few small problems. If its gradients are wrong, they are compared with those of
a few hundred backward passes that are wrong on purpose. A mistake is named only if one of them
gives the same numbers, for every gradient, on every problem.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from minirnn.check.mistakes import MISTAKES, ways_to_go_wrong
from minirnn.check.op_under_test import BackwardResult, OpUnderTest
from minirnn.check.patterns import Axes, close, pattern
from minirnn.check.small_problems import SMALL, Problem, SequenceFlags, small_problems
from minirnn.check.wrong_backward import WrongBackward
from minirnn.display import Block, Code, Headline, Report
from minirnn.ops import cells
from minirnn.ops.cell import Cell
from minirnn.places import describe
from minirnn.tensor.mode import switched

LIKE = {"lstm": cells.LSTM, "gru": cells.GRU, "rnn": cells.RNN}
RTOL = 2e-5  # an op may well work in float32


@dataclass(repr=False)
class Diagnosis(Report):
    """`mistake` is a key of `MISTAKES`, or None if the op is right or no known mistake gives its numbers."""

    ok: bool
    mistake: str | None = None
    evidence: list[str] = field(default_factory=list)

    @property
    def hint(self) -> str | None:
        return MISTAKES[self.mistake].hint if self.mistake else None

    def __bool__(self) -> bool:
        return self.ok

    def blocks(self) -> list[Block]:
        evidence: list[Block] = [Code(line) if "\n" in line else line for line in self.evidence]
        if self.ok:
            return [Headline("Forward and backward are both right.", "good"), *evidence]
        if self.mistake is None:
            return [Headline("Something is wrong, and it matches no single known mistake.", "bad"), *evidence]
        return [Headline(f"{self.mistake}: {MISTAKES[self.mistake].what}", "bad"), *evidence, f"Hint: {self.hint}"]


def diagnose(
    op: Any, like: str | None = None, masked: bool = False, *, go_backwards: bool = False, return_sequences: bool = True
) -> Diagnosis:
    """Find the mistake in an `Op` that runs a whole batch-major sequence, or in a `Cell`.

    like="lstm": forward takes `x, h0, c0, w, u, b` and returns `y, h, c`. This is the default for an Op.
    like="gru" (reset-after, `b` is (2, 3H)) or "rnn" (tanh): `x, h0, w, u, b`, and returns `y, h`.
    masked: forward takes a (B, T) `mask` last. A masked step holds the state and outputs zero.
    go_backwards, return_sequences: for an op that builds those in.

    Without `like`, a Cell that is none of the three is held against the derivative of its own forward.
    """
    if like is not None and like not in LIKE:
        raise ValueError(f"diagnose: like must be one of {list(LIKE)}, got {like!r}.")
    tested, flags = OpUnderTest(op), SequenceFlags(bool(masked), bool(go_backwards), bool(return_sequences))
    tested.check_signature(LIKE[like or "lstm"](), flags)
    with switched("recording", True), switched("observers", ()), np.errstate(all="ignore"):
        try:
            cell = LIKE[like]() if like else _resembles(tested, flags)
            found = _examine(tested, small_problems(cell, flags))
            if found.mistake == "wrong-forward" and masked and not return_sequences:
                other = _examine(tested, small_problems(cell, replace(flags, zero_last_output=True)))
                found = found if other.mistake == "wrong-forward" else other
            return found
        except Exception as error:
            return Diagnosis(False, None, [describe(error)])


def _resembles(tested: OpUnderTest, flags: SequenceFlags) -> Cell:
    if tested.cell is None:
        return cells.LSTM()
    for cell in (kind() for kind in LIKE.values()):
        shape = [(len(c.gates), len(c.states), len(c.vectors)) for c in (cell, tested.cell)]
        if shape[0] == shape[1] and all(_same(tested.forward(p), p.outputs) for p in small_problems(cell, flags)):
            return cell
    return tested.cell


def _examine(tested: OpUnderTest, problems: list[Problem]) -> Diagnosis:
    for problem in problems:
        if not _same(outputs := tested.forward(problem), problem.outputs):
            if not all(np.array_equal(a, b, True) for a, b in zip(outputs, tested.forward(problem), strict=True)):
                return Diagnosis(False, None, ["Forward gave two results for the same inputs. Is something random?"])
            return _wrong_forward(problem, outputs)

    seen = [tested.backward(problem) for problem in problems]
    wrong = [
        (problem, observed) for problem, observed in zip(problems, seen, strict=True) if not _right(problem, observed)
    ]
    overwritten = [line for observed in seen for line in observed.overwritten][:1]
    clipping = list(itertools.islice(_clipping(tested, problems, seen), 1))
    if not wrong and not (overwritten or clipping):
        return Diagnosis(True, None, [f"Tried {', '.join(problem.label for problem in problems)}."])
    if not wrong:
        mutated = any(observed.upstream_mutated for observed in seen)
        mistake = None if overwritten and (clipping or not mutated) else "upstream-mutated"
        return Diagnosis(False, mistake if overwritten else "clipped-in-backward", overwritten + clipping)

    evidence = [*_first_wrong(tested, problems, *wrong[0]), *overwritten, *clipping]
    named = set() if overwritten or clipping or problems[0].cell is tested.cell else _matching(problems, seen)
    if len(named) != 1:
        return Diagnosis(False, None, evidence)
    return Diagnosis(False, named.pop(), [*evidence, "A backward with this one mistake gives exactly your numbers."])


def _matching(problems: Sequence[Problem], seen: Sequence[BackwardResult]) -> set[str]:
    cases = sorted(zip(problems, seen, strict=True), key=lambda case: _right(*case))  # a wrong one rules out the most
    return {
        mistake
        for mistake, slips in ways_to_go_wrong(problems[0].cell, problems[0].flags)
        if all(_same(o.gradients.values(), WrongBackward(p, slips).gradients().values()) for p, o in cases)
    }


def _clipping(tested: OpUnderTest, problems: Sequence[Problem], seen: Sequence[BackwardResult]) -> Iterator[str]:
    """Backward is linear: scale the upstream gradients, and every result has to scale with them."""
    for size, (problem, small) in itertools.product((1, 1e3, 1e9), list(zip(problems, seen, strict=True))[:2]):
        large = tested.backward(problem, [dy * size / SMALL for dy in problem.upstream.values()])
        for name, dx in large.gradients.items():
            expected = small.gradients[name] * size / SMALL
            if np.isfinite(expected).all() and not close(dx, expected, RTOL):
                yield (
                    f"Backward is not linear. Going by tiny upstream gradients, ones of size {size:,.0f} should give "
                    f"d{name} a largest entry of {np.abs(expected).max():.4g}. It is {np.abs(dx).max():.4g}."
                )


def _first_wrong(
    tested: OpUnderTest, problems: list[Problem], problem: Problem, observed: BackwardResult
) -> Iterator[str]:
    """Describe the simplest problem that goes wrong."""
    if passed := [p.label for p in problems[: problems.index(problem)]]:
        yield f"All gradients are right {' and '.join(passed)}."
    axes = dict.fromkeys(problem.inputs, Axes()) | dict.fromkeys("wub", Axes(problem.cell.gates)) | {"x": Axes(time=1)}
    wrong: dict[str, list[str]] = {}  # the gradients, by what is wrong with them
    right = []
    for name, expected in problem.gradients.items():
        got = observed.gradients[name]
        if close(got, expected, RTOL):
            right.append(f"d{name}")
        elif got.shape != expected.shape:
            wrong.setdefault(f"shape {got.shape}, expected {expected.shape}", []).append(f"d{name}")
        else:
            bad = np.argwhere(~(np.abs(got - expected) <= RTOL * np.abs(expected).max())).tolist()
            where = axes[name].where(bad, got.shape) if name != "x" or problem.T > 1 else ""
            details = "; ".join(filter(None, [where, pattern(got, expected, axes[name])]))
            wrong.setdefault(details, []).append(f"d{name}")
    parts = [", ".join(names) + f" ({details})" * bool(details) for details, names in wrong.items()]
    yield f"The gradient first goes wrong {problem.label}, in {' and '.join(parts)}."
    if right:
        yield f"Still right there: {', '.join(right)}."
    if not problem.mask.all():
        yield f"The mask's rows were {', '.join(''.join('01'[int(m)] for m in row) for row in problem.mask)}."

    def alone(case: Problem, name: str) -> tuple[Any, Any]:
        """The op's gradients and the right ones, for a loss that reads only this output."""
        upstream = [dy * (other == name) for other, dy in case.upstream.items()]
        return tested.backward(case, upstream).gradients.values(), case.right_answer(upstream)[1].values()

    results = {name: [alone(case, name) for case in problems[:-1]] for name in problem.upstream}
    for name, pairs in results.items():
        if not any(dx.any() for got, _ in pairs for dx in got):
            yield f"The gradient that backward is given for the output {name} has no effect on any result."
    if harmless := [name for name, pairs in results.items() if problem.T < 24 and all(_same(*pair) for pair in pairs)]:
        yield f"A loss that reads only {' or '.join(harmless)} would not show it."


def _wrong_forward(problem: Problem, outputs: Sequence[Any]) -> Diagnosis:
    got, expected = [np.shape(y) for y in outputs], [y.shape for y in problem.outputs]
    if got != expected:
        evidence = f"Forward returned shapes {got}. Expected {', '.join(problem.upstream)}, with shapes {expected}."
        return Diagnosis(False, "wrong-forward", [evidence])
    wrong = [
        name for name, y, z in zip(problem.upstream, outputs, problem.outputs, strict=True) if not close(y, z, RTOL)
    ]
    found = Diagnosis(False, "wrong-forward", [f"The outputs first go wrong {problem.label}, in {', '.join(wrong)}."])

    if problem.flags.go_backwards and _same(outputs, problem.solve(problem.cell, mask=problem.mask[:, ::-1])[0]):
        found.mistake = "mask-not-reversed"
        found.evidence.append("They are exactly the outputs for the mask read from its other end.")
    elif wrong == ["y"] and problem.flags.return_sequences:
        if close(outputs[0][:, ::-1], problem.outputs[0], RTOL):
            found.evidence.append("y is reversed in time. Outputs stay in the order in which they were computed.")
        elif close(
            outputs[0] * problem.mask[:, :: -1 if problem.flags.go_backwards else 1, None], problem.outputs[0], RTOL
        ):
            found.evidence.append("y is wrong only at masked steps, which should output zero.")
    gates = problem.cell.gates
    for order in list(itertools.permutations(range(len(gates))))[1:] if problem.T == 1 else ():
        moved = {n: np.concatenate(np.take(np.split(problem.inputs[n], len(gates), -1), order, 0), -1) for n in "wub"}
        if _same(outputs, problem.solve(problem.cell, None, True, **moved)[0]):
            read_as = ", ".join(gates[order.index(k)] for k in range(len(gates)))
            found.evidence.append(f"Forward reads the gate blocks as {read_as}. Their order is {', '.join(gates)}.")
    return found


def _right(problem: Problem, observed: BackwardResult) -> bool:
    return _same(observed.gradients.values(), problem.gradients.values())


def _same(got: Any, expected: Any) -> bool:
    return len(got) == len(expected) and all(close(a, b, RTOL) for a, b in zip(got, expected, strict=True))
