"""What checking an answer returns, and how it is shown."""

import itertools
from dataclasses import dataclass, field

from minirnn.display import Block, Code, Headline, Report, Table
from minirnn.exercises.comparing import NO_PATTERN
from minirnn.exercises.credit import LOOP, NOT_REACHED, STEP

MOST_NAMES = 3  # of right points, in one row


@dataclass(repr=False)
class Result(Report):
    """`score` is the share of the credit earned. Each point's entry says what is wrong, and is "" if nothing is.

    `mistake` is a short label for the cause, which is the same for everyone who made that mistake.
    `advice` says what to do next, or where the answer was kept.
    """

    name: str
    passed: bool = False
    score: float = 0.0
    points: dict[str, str] = field(default_factory=dict)
    message: str = ""
    printed: str = ""
    mistake: str = ""
    advice: str = ""

    def __bool__(self) -> bool:
        return self.passed

    def blocks(self) -> list[Block]:
        verdict = ("passed.", "good") if self.passed else (f"not yet. Score {self.score:.0%}.", "unsure")
        blocks: list[Block] = [Headline(f"{self.name}: {verdict[0]}", verdict[1])]
        if set(self.points.values()) - {"", NOT_REACHED}:
            blocks.append(Table(["", "result"], self._rows()))
        for indented, group in itertools.groupby(self.message.splitlines(), lambda line: line.startswith(" ")):
            lines = list(group)
            blocks += [Code("\n".join(lines))] if indented else lines
        if self.printed:
            blocks += ["Your code printed:", Code(self.printed)]
        return [*blocks, *self.advice.splitlines()]

    def _rows(self) -> list[list[str]]:
        """A row for each point. If one step was marked too, points that fared alike share a row."""
        if not any(name.startswith(STEP) for name in self.points):
            return [[name, fault or "right"] for name, fault in self.points.items()]
        rows = []
        for kind, points in itertools.groupby(self.points.items(), lambda point: _kind(point[0])):
            groups: dict[str, list[str]] = {}
            for name, fault in points:
                groups.setdefault("wrong" if NO_PATTERN in fault else fault, []).append(name.removeprefix(kind))
            right = groups.pop("", [])
            rows += [[kind + ", ".join(names), fault] for fault, names in groups.items()]
            if len(right) > MOST_NAMES:
                right = ["all the rest" if groups else "everything"]
            if right:
                rows.append([kind + ", ".join(right), "right"])
        return rows


class Unchecked(Result):
    """An answer to a handout, whose checks only the instructor has."""

    def blocks(self) -> list[Block]:
        return [Headline(f"{self.name}: saved. Only your instructor can mark it."), *self.message.splitlines()]


def _kind(point: str) -> str:
    return next((kind for kind in (STEP, LOOP) if point.startswith(kind)), "in the end: ")
