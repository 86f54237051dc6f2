"""Rewriting the line numbers in a result's message, so that they are the ones that the learner sees."""

import re
from dataclasses import dataclass

from minirnn.display import Source
from minirnn.exercises.catalogue import Exercise
from minirnn.exercises.marking.program import Cell

QUOTE = re.compile(r"\s+at (?:(?P<file>.+?), )?line (?P<number>\d+)(?:: (?P<code>.*))?")
MENTION = re.compile(r"\b([Ll])ine (\d+)")


@dataclass
class Excerpt:
    """The learner's own lines around the one at fault."""

    place: str
    source: Source

    @property
    def line(self) -> str:
        return next(text.strip() for number, text in self.source.lines if number == self.source.marked)


def locate(
    message: str, lines: list[tuple[str, Cell, int]], name: str, exercise: Exercise
) -> tuple[str, Excerpt | None]:
    """`lines` are those that were run, from the file called `name`. A line of the instructor's is never quoted."""
    own = {text.strip() for text, _, _ in lines}
    secret = {text.strip() for text in exercise.text.split("\n")} - own

    def place(number: int) -> str:
        _, cell, line = lines[number - 1]
        return f"cell {cell.number}, line {line}" if cell.number else f"line {line}"

    def reword(mention: re.Match[str]) -> str:
        if not 0 < int(mention[2]) <= len(lines):
            return mention[0]
        return place(int(mention[2])).capitalize() if mention[1] == "L" else place(int(mention[2]))

    rewritten, excerpt = [], None
    for text in message.split("\n"):
        quote = QUOTE.fullmatch(text)
        if quote is None:
            rewritten.append(MENTION.sub(reword, text))
            continue
        number, code = int(quote["number"]), (quote["code"] or "").strip()
        if 0 < number <= len(lines) and lines[number - 1][0].strip() == code:
            rewritten.append(f"  at {name}, {place(number)}: {code}")
            excerpt = excerpt or _excerpt(name, *lines[number - 1][1:])
        elif code not in secret:  # in another file of the learner's
            rewritten.append(text)
    return "\n".join(rewritten), excerpt


def _excerpt(name: str, cell: Cell, line: int) -> Excerpt:
    near = [(k, text) for k, text in enumerate(cell.lines, 1) if abs(k - line) <= 4]
    while near[-1][0] > line and not near[-1][1].strip():
        near.pop()
    if cell.number:
        name += f", cell {cell.number}"
    if cell.run_as:
        name += f", which has [{cell.run_as}] in its margin"
    return Excerpt(name, Source(near, marked=line))
