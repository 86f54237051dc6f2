"""Marking each learner's work: finding the answers, grading them, and saying so when that can't be done."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from minirnn.exercises.catalogue import Exercise
from minirnn.exercises.credit import NOT_REACHED
from minirnn.exercises.grading import SECONDS
from minirnn.exercises.marking.locations import Excerpt, locate
from minirnn.exercises.marking.needs import IMPORTS, fingerprint
from minirnn.exercises.marking.program import CODE_FILE, Cell, Program, read_program
from minirnn.exercises.marking.search import Answer, Found, asked_names, find_answers
from minirnn.exercises.marking.submission import Learner, Submission
from minirnn.exercises.processes import NOT_STARTED, grade_file, grade_statements
from minirnn.exercises.result import Result

MAX_COMPETING = 6  # with more answers than this, none is run
ALL_HINTS = 1_000_000

Status = Literal["passed", "wrong", "not started", "missing", "not marked"]


@dataclass
class Mark:
    """Work is "missing" when the learner answered other exercises, and "not marked" when a person has to look."""

    status: Status
    result: Result
    place: str = ""  # the file, and the cell, that was marked
    remark: str = ""
    excerpt: Excerpt | None = None


@dataclass
class Marker:
    exercises: Sequence[Exercise]
    seed: int = 0
    seconds: float = SECONDS
    hints_seen: int = ALL_HINTS  # once marks are given, a "find the bug" exercise has nothing to hold back

    def mark_class(self, learners: Iterable[Learner]) -> Iterator[list[Mark]]:
        """Each learner's marks, in order. A few answers run at once, and only a few learners are unpacked at once."""
        workers = min(os.cpu_count() or 1, 4)
        pool = ThreadPoolExecutor(workers)
        waiting: deque[tuple[Submission, list[Future[Mark]]]] = deque()

        def finish() -> list[Mark]:
            marks = [future.result() for future in waiting[0][1]]
            waiting.popleft()[0].close()
            return marks

        try:
            for learner in learners:
                submission, futures = Submission(), list[Future[Mark]]()
                waiting.append((submission, futures))
                learner.hand_in(submission)
                futures += self._start(submission, pool)
                if len(waiting) > 4 * workers:
                    yield finish()
            while waiting:
                yield finish()
        finally:
            pool.shutdown(cancel_futures=True)
            for submission, _ in waiting:
                submission.close()

    def _start(self, submission: Submission, pool: ThreadPoolExecutor) -> list[Future[Mark]]:
        programs, problems = _read(submission)
        searches = [find_answers(exercise, programs, self.exercises) for exercise in self.exercises]
        if not problems and not any(found.answers or found.starter or found.doubts for found in searches):
            names = first_few(sorted({name for exercise in self.exercises for name in asked_names(exercise)}))
            files = first_few(list(submission.files)) or "nothing"
            problems = [f"The answer is missing: no file defines {names}. Handed in: {files}."]
        futures = []
        for exercise, found in zip(self.exercises, searches, strict=True):
            if found.answers:
                futures.append(pool.submit(self._choose, exercise, _distinct(found.answers), problems + found.doubts))
            else:
                futures.append(pool.submit(_unanswered, exercise, found, problems))
        return futures

    def _choose(self, exercise: Exercise, answers: list[Answer], problems: list[str]) -> Mark:
        """Answers that compete are all graded. If their scores agree, there is nothing to guess."""
        if len(answers) > MAX_COMPETING:
            places = first_few([answer.place for answer in answers])
            return _not_marked(exercise, f"{len(answers)} different answers compete: {places}.")
        graded = [(answer, self._grade(exercise, answer)) for answer in answers]
        graded = [(answer, mark) for answer, mark in graded if not _is_unwritten(mark.result)] or graded[:1]
        answer, mark = graded[0]
        remarks = [answer.remark, *problems]
        if len({fingerprint(answer.statements) for answer, _ in graded}) > 1 or not _agree(graded):
            each = " and ".join(map(_described, graded))
            if not _agree(graded):
                return _not_marked(exercise, f"Different answers compete: {each}.")
            remarks.append(f"Different answers get the same score: {each}.")
        mark.remark = " ".join(filter(None, remarks))
        return mark

    def _grade(self, exercise: Exercise, answer: Answer) -> Mark:
        program, options = answer.program, (self.seed, self.seconds, self.hints_seen)
        if answer.whole_file:
            result = grade_file(exercise, program.path, *options)
            if not _deserves_another_try(answer, result):
                [cell] = program.cells
                return _marked(exercise, answer, result, [(line, cell, k) for k, line in enumerate(cell.lines, 1)])
        text = "".join(f"{line}\n" for line, _, _ in answer.lines)
        result = grade_statements(exercise, program.path, text, asked_names(exercise), *options)
        return _marked(exercise, answer, result, answer.lines)


def _read(submission: Submission) -> tuple[list[Program], list[str]]:
    programs, problems = [], list(submission.problems)
    for name, path in submission.files.items():
        if CODE_FILE.search(name):
            try:
                programs.append(read_program(path, name))
            except OSError as error:
                problems.append(f"{name} can't be read: {error.strerror}.")
            except (ValueError, ImportError) as error:
                problems.append(f"{name} can't be read: {str(error).replace(str(path), 'it')}")
    if len(problems) > 5:
        problems[5:] = [f"There are {len(problems) - 5} more such problems."]
    return programs, problems


def _distinct(answers: list[Answer]) -> list[Answer]:
    """Copies count once, unless they are in different folders, where they may import different helpers."""
    distinct: dict[object, Answer] = {}
    for answer in sorted(answers, key=lambda answer: answer.program.is_notebook):
        imports = frozenset(s.text for s in answer.statements if isinstance(s.node, IMPORTS))
        code = fingerprint(answer.statements) or answer.place
        distinct.setdefault((code, imports, answer.program.path.parent), answer)
    return list(distinct.values())


def _marked(exercise: Exercise, answer: Answer, result: Result, lines: list[tuple[str, Cell, int]]) -> Mark:
    result.message, excerpt = locate(result.message, lines, answer.program.name, exercise)
    status: Status = "passed" if result.passed else "wrong"
    if _is_unwritten(result):
        status = "not started"
    elif "ModuleNotFoundError: " in result.message and not result.passed:
        missing = result.message.partition("ModuleNotFoundError: ")[2]
        return _not_marked(exercise, f"{answer.place} needs something that isn't installed or handed in. {missing}")
    elif result.mistake == "missing-name" and not result.score:
        return _not_marked(exercise, f"{answer.place}: {result.message}")
    return Mark(status, result, answer.place, excerpt=excerpt)


def _unanswered(exercise: Exercise, found: Found, problems: list[str]) -> Mark:
    if found.doubts or problems:
        return _not_marked(exercise, " ".join(found.doubts + problems))
    if found.starter:
        return Mark("not started", Result(exercise.name, message=NOT_STARTED))
    return Mark(
        "missing", Result(exercise.name, message=f"No file defines {first_few(sorted(asked_names(exercise)))}.")
    )


def _not_marked(exercise: Exercise, reason: str) -> Mark:
    return Mark("not marked", Result(exercise.name, message=reason))


def _agree(graded: list[tuple[Answer, Mark]]) -> bool:
    return len({(mark.status, mark.result.score) for _, mark in graded}) == 1


def _described(graded: tuple[Answer, Mark]) -> str:
    answer, mark = graded
    score = "can't be run" if mark.status == "not marked" else f"scores {mark.result.score:g}"
    return f"{answer.place}{answer.reading} ({score})"


def _is_unwritten(result: Result) -> bool:
    """A starter with a stray edit is still no answer."""
    return not result.score and (result.mistake == "unfinished" or result.message == NOT_STARTED)


def _never_ran(result: Result) -> bool:
    return set(result.points.values()) <= {NOT_REACHED}


def _deserves_another_try(answer: Answer, result: Result) -> bool:
    """A script's training may fail before its answer is called, and a cell pasted into a file may lack its imports."""
    if not answer.statements or not _never_ran(result):
        return False
    statements = answer.program.statements[1:] if answer.program.title else answer.program.statements
    return result.mistake == "raises-NameError" or any(statement not in answer.statements for statement in statements)


def first_few(names: Sequence[str]) -> str:
    shown = ", ".join(names[:5])
    return f"{shown} and {len(names) - 5} more" if len(names) > 5 else shown
