"""Exercises that grade themselves. These functions suit a notebook, and `minirnn exercises` a terminal."""

from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from minirnn.display import Blocks, Code, Headline, Report
from minirnn.exercises import catalogue
from minirnn.exercises.answers import source_of
from minirnn.exercises.checker import Checker
from minirnn.exercises.folder import Folder
from minirnn.exercises.grading import grade
from minirnn.exercises.processes import grade_file
from minirnn.exercises.result import Result, Unchecked
from minirnn.files import PathLike

__all__ = ["Checker", "Result", "check", "hint", "init", "names", "save", "show", "solution"]

_hints_seen: Counter[str] = Counter()


def names() -> list[str]:
    """The bundled exercises, in order. Wherever a name is taken, so is the path of an instructor's exercise file."""
    return list(catalogue.bundled())


def show(name: PathLike) -> Report:
    """The task, and the code to start from."""
    exercise = catalogue.find_task(name)
    return Blocks([Headline(exercise.title), Code(exercise.task), Code(exercise.code(exercise.starter))])


def check(name: PathLike, *answers: Any, folder: PathLike | None = None, seed: int | None = None) -> Result:
    """Grade the functions and classes in `answers`, or the exercise's file in `folder`, on fresh random inputs."""
    exercise = catalogue.find(name)
    if bool(answers) == (folder is not None):
        raise ValueError(f"check: pass either your answer, as in check({exercise.name!r}, MyAnswer), or folder=.")
    if folder is not None:
        return grade_file(exercise, Folder(folder).file(exercise), seed, hints_seen=_hints_seen[exercise.name])
    if not all(callable(answer) and hasattr(answer, "__name__") for answer in answers):
        raise TypeError("check: pass the functions and classes themselves, with no brackets after their names.")
    namespace = SimpleNamespace(**{answer.__name__: answer for answer in answers})
    return grade(exercise, lambda: namespace, seed, hints_seen=_hints_seen[exercise.name])


def save(name: PathLike, *answers: Any, folder: PathLike) -> Result:
    """Write a notebook's answer into `folder`, and grade it there. An earlier answer is kept as a .bak file."""
    exercise = catalogue.find_task(name, folder if Path(folder, f"{name}.py").is_file() else ".")
    text = exercise.preamble + "\n\n\n" + source_of(answers)
    if isinstance(exercise, catalogue.Exercise):
        file, backup = Folder(folder, create=True).store(exercise, text)
        result = grade_file(exercise, file, None, hints_seen=_hints_seen[exercise.name])
    else:
        file, backup = Folder(folder, create=True).store(exercise, exercise.with_hints(text))
        result = Unchecked(exercise.name)
    kept = f" The answer that was there is now {backup.name}." if backup else ""
    result.message = f"{result.message}\nSaved as {file}.{kept}".strip()
    return result


def hint(name: PathLike) -> Report:
    """One more hint each time."""
    exercise = catalogue.find_task(name)
    _hints_seen[exercise.name] += 1
    return exercise.hints(_hints_seen[exercise.name])


def solution(name: PathLike) -> Report:
    exercise = catalogue.find(name)
    return Blocks([Code(exercise.code(exercise.solution))])


def init(folder: PathLike) -> list[Path]:
    """Write the starters that `folder` doesn't have yet, and return their paths. Nothing is ever overwritten."""
    return Folder(folder, create=True).add_starters(catalogue.bundled().values())
