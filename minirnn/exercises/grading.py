"""Grading one answer in this process."""

import ctypes
import io
import itertools
import secrets
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minirnn.display import Block, Code, Headline, Report, Table
from minirnn.exercises.catalogue import Exercise, run_source
from minirnn.exercises.checker import Checker
from minirnn.exercises.rules import Refused
from minirnn.places import describe, users_line
from minirnn.tensor.mode import switched

ROUNDS = 3
SECONDS = 10.0
FEEDBACK_SECONDS = 10.0


@dataclass(repr=False)
class Result(Report):
    """`score` is the share of `points` earned. Each point's entry says what is wrong, and is "" if nothing is.

    `mistake` is a short label for the cause, which is the same for everyone who made that mistake.
    """

    name: str
    passed: bool = False
    score: float = 0.0
    points: dict[str, str] = field(default_factory=dict)
    message: str = ""
    printed: str = ""
    mistake: str = ""

    def __bool__(self) -> bool:
        return self.passed

    def blocks(self) -> list[Block]:
        verdict = ("passed.", "good") if self.passed else (f"not yet. Score {self.score:.0%}.", "unsure")
        blocks: list[Block] = [Headline(f"{self.name}: {verdict[0]}", verdict[1])]
        if set(self.points.values()) - {"", "not reached"}:
            blocks.append(Table(["", "result"], [[name, fault or "right"] for name, fault in self.points.items()]))
        for indented, group in itertools.groupby(self.message.splitlines(), lambda line: line.startswith(" ")):
            lines = list(group)
            blocks += [Code("\n".join(lines))] if indented else lines
        if self.printed:
            blocks += ["Your code printed:", Code(self.printed)]
        return blocks


class Unchecked(Result):
    """An answer to a handout, whose checks only the instructor has."""

    def blocks(self) -> list[Block]:
        return [Headline(f"{self.name}: saved. Only your instructor can mark it."), *self.message.splitlines()]


class OutOfTime(BaseException):
    """Not an Exception, so that a learner's `except Exception` lets it through."""


def grade(
    exercise: Exercise, load: Callable[[], Any], seed: int | None, seconds: float = SECONDS, hints_seen: int = 0
) -> Result:
    """Grade what `load` returns. A point that the untouched starter gets too can be lost, but earns nothing."""
    seed = secrets.randbits(32) if seed is None else seed
    wanted, fault = _attempt(exercise, lambda: exercise.module, seed, 60, verifying=True)
    if fault or any(wanted._points.values()) or not wanted._points:
        raise ValueError(f"{exercise.path.name}: the exercise's own solution doesn't pass. {fault or wanted._points}")
    free, _ = _attempt(exercise, lambda: run_source(exercise.starter, "starter"), seed, seconds)
    with redirect_stdout(_FirstLines()) as printed, redirect_stderr(printed):
        test, message = _attempt(exercise, load, seed, seconds)
    if not message and test._feedback is not None:
        needed = exercise.hints_before_feedback()
        waiting = f"The cause and the line are shown after the last hint. You have seen {hints_seen} of {needed}."
        message = waiting if hints_seen < needed else _feedback_until_timeout(test._feedback)

    points = {name: test._points.get(name, "not reached") for name in wanted._points}
    passed = not message and not any(points.values())
    counted = [fault for name, fault in points.items() if fault or free._points.get(name) != ""]
    score = 1.0 if passed else counted.count("") / max(len(counted), counted.count("") + 1)
    if test._strays and not passed:
        stray = min(test._strays)
        message = f"Your code reads {stray}, an array from outside it. Did you mean self.{stray}?\n{message}".strip()
    mistake = "" if passed else f"wrong-{next((name for name in points if points[name]), 'answer')}"
    return Result(exercise.name, passed, round(score, 4), points, message, printed.getvalue().rstrip(), mistake)


def _attempt(
    exercise: Exercise, load: Callable[[], Any], seed: int, seconds: float, verifying: bool = False
) -> tuple[Checker, str]:
    """Run the checks a few times over. Return the points, and a message if there is more to say."""
    test = Checker(np.random.default_rng([seed, *exercise.name.encode()]), verifying)
    answer, message = None, ""
    try:
        with _time_limit(seconds), switched("recording", True), np.errstate(all="ignore"):
            answer = load()
            for _ in range(ROUNDS):
                exercise.module.check(answer, test)
    except Refused as error:
        test._points, message = {}, str(error)
    except (Exception, SystemExit, OutOfTime) as error:
        message = _error_message(error, answer, seconds)
    return test, message


def _feedback_until_timeout(feedback: Iterator[str]) -> str:
    """As much as can be worked out. That runs the answer many more times, which must not affect its mark."""
    lines = []
    with (
        redirect_stdout(_FirstLines()) as unread,
        redirect_stderr(unread),
        suppress(Exception, SystemExit, OutOfTime),
        _time_limit(FEEDBACK_SECONDS),
    ):
        for line in feedback:
            lines.append(line)
    return "\n".join(lines)


def _error_message(error: BaseException, answer: Any, seconds: float) -> str:
    line = users_line(traceback.extract_tb(error.__traceback__))
    if isinstance(error, OutOfTime):
        return f"Still running after {seconds:g} seconds. Is there an endless loop?\n  at {line}"
    if isinstance(error, SyntaxError) and error.lineno:
        return f"{type(error).__name__}: {error.msg}\n  at line {error.lineno}: {(error.text or '').strip()}"
    if isinstance(error, NotImplementedError):
        return f"There is still code to write.\n  at {line}"
    if isinstance(error, AttributeError) and answer is not None and error.obj is answer:
        return f"The answer must define {error.name}. Keep the names that the starter gave."
    return describe(error).replace("_CellUnderRules", "your cell")


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Raise OutOfTime in this thread, wherever it then is. That needs no alarm signal, so it works on Windows."""
    arguments = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(OutOfTime)
    timer = threading.Timer(seconds, ctypes.pythonapi.PyThreadState_SetAsyncExc, arguments)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class _FirstLines(io.StringIO):
    """Keeps the start of what an answer prints, since a print inside an endless loop would fill the memory."""

    def write(self, text: str) -> int:
        super().write(text[: max(1500 - self.tell(), 0)])
        return len(text)
