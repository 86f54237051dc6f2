"""Grading a learner's file in a process of its own or, in a browser, which has no processes, in this one."""

import sys
from pathlib import Path

from minirnn.exercises import processes
from minirnn.exercises.catalogue import Exercise, read_source, run_source
from minirnn.exercises.folder import Folder
from minirnn.exercises.grading import grade
from minirnn.exercises.result import Result
from minirnn.extras import in_browser


def grade_file(exercise: Exercise, file: Path, seed: int | None = None, hints_seen: int = 0) -> Result:
    if not in_browser():
        return processes.grade_file(exercise, file, seed, hints_seen=hints_seen)
    try:
        text = read_source(file)
    except (OSError, ValueError) as error:
        return Result(exercise.name, message=str(error) if file.exists() else f"{file.name} is missing.")
    if exercise.is_untouched(text):
        return Result(exercise.name, message=processes.NOT_STARTED)
    hints_seen = max(hints_seen, Folder(file.parent).hints_seen(exercise))
    search_path = list(sys.path)
    sys.path.append(str(file.parent.resolve()))  # an answer may import a file beside it
    try:
        return grade(exercise, lambda: run_source(text, str(file.resolve())), seed, hints_seen=hints_seen)
    finally:
        sys.path[:] = search_path
