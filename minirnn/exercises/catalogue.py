"""Reading an exercise file, and cutting it into the task, the starter, the solution and the checks.

The bundled exercises and an instructor's have the same form. See template.py.
"""

import ast
import difflib
import functools
import linecache
import os
import re
from pathlib import Path
from types import ModuleType

from minirnn.display import Blocks, Report
from minirnn.files import PathLike, decode

MAX_BYTES = 1_000_000
BLOCK = re.compile(r"^( *)# begin solution *\n(.*?)^ *# end solution *\n", re.MULTILINE | re.DOTALL)
STARTER_LINE = re.compile(r"^( *)# starter: (.*\n)", re.MULTILINE)
CHECKS = re.compile(r"^# begin checks *\n", re.MULTILINE)
MARKER = re.compile(r"^[ \t]*#+\s*((begin|end)\s+(solution|checks)|starter:)", re.MULTILINE | re.IGNORECASE)


class Exercise:
    def __init__(self, path: Path) -> None:
        self.path, self.name, self.text = path.resolve(), name_of(path), read_source(path)
        work, *checks = CHECKS.split(self.text)
        if len(checks) != 1 or not BLOCK.search(work):
            raise ValueError(
                f"{path} is not an exercise. It needs '# begin solution' and '# end solution' around each answer, and "
                "one '# begin checks'. For an example, run: minirnn exercises template FILE"
            )
        self.solution = BLOCK.sub(lambda block: STARTER_LINE.sub("", block[2]), work).rstrip() + "\n"
        self.starter = BLOCK.sub(_starter_lines, work).rstrip() + "\n"
        # A stray marker might leave a solution in the starter. The sound ones are blanked, and the lines kept.
        rest = BLOCK.sub(lambda block: "\n" + STARTER_LINE.sub("\n", block[2]) + "\n", work)
        if stray := MARKER.search(rest):
            line = rest.count("\n", 0, stray.start()) + 1
            raise ValueError(f"{path}, line {line}: this marker is misspelt, unpaired or outside a solution block.")
        try:
            ast.parse(self.text, str(path))
            tree = ast.parse(self.starter, f"the starter of {path.name}")
        except SyntaxError as error:
            place = f"{error.filename}, line {error.lineno}" if error.lineno else path
            raise ValueError(f"{place}: {error.msg}") from None
        self.title, _, task = (ast.get_docstring(tree) or self.name).partition("\n")
        self.task = task.strip("\n")
        opening = [node for node in tree.body if not isinstance(node, ast.Import | ast.ImportFrom | ast.Expr)]
        self.preamble = "\n".join(self.starter.splitlines()[: opening[0].lineno - 1 if opening else None]).rstrip()

    @functools.cached_property
    def module(self) -> ModuleType:
        """The whole file, run: the solution, `HINTS` and `check`."""
        module = run_source(self.text, str(self.path))
        if not callable(getattr(module, "check", None)):
            raise ValueError(f"{self.path} has no function check(answer, test) after '# begin checks'.")
        return module

    def code(self, version: str) -> str:
        """The starter or the solution, without the task and the imports."""
        return version.removeprefix(self.preamble).strip()

    @property
    def all_hints(self) -> list[str]:
        hints = getattr(self.module, "HINTS", [])
        return [hints] if isinstance(hints, str) else list(hints)

    def hints_before_feedback(self) -> int:
        """In a "find the bug" exercise, the cause and the line are the answer, so they wait for the last hint."""
        return len(self.all_hints) if self.name.startswith("bug_") else 0

    def hints(self, count: int) -> Report:
        hints = self.all_hints
        shown = [f"Hint {k} of {len(hints)}: {hint}" for k, hint in enumerate(hints[:count], 1)]
        if count > len(hints):
            shown.append("There are no more hints.")
        return Blocks(shown)


@functools.cache
def bundled() -> dict[str, Exercise]:
    exercises = map(Exercise, sorted((Path(__file__).parent / "bundled").glob("*.py")))
    return {exercise.name: exercise for exercise in exercises}


def find(name: PathLike, among: dict[str, Exercise] | None = None) -> Exercise:
    """Look an exercise up by its name, its number or its file's name, or read it from an instructor's file."""
    if not isinstance(name, str | int | os.PathLike):
        raise TypeError("The exercise's name comes first, as in check('temperature', my_answer).")
    path = Path(str(name))
    if among is None and path.suffix == ".py" and path.is_file() and CHECKS.search(read_source(path)):
        return Exercise(path)
    among = bundled() if among is None else among
    for exercise in among.values():
        if name_of(path) == exercise.name or exercise.path.name.startswith(f"{str(name).zfill(2)}_"):
            return exercise
    close = difflib.get_close_matches(name_of(path), among, 1)
    advice = f"Did you mean {close[0]!r}?" if close else f"There are: {', '.join(among)}."
    raise ValueError(f"There is no exercise named {str(name)!r}. {advice}")


def name_of(path: Path) -> str:
    """A file's number only sets the order, so that a later release can renumber without orphaning anyone's work."""
    return re.sub(r"^\d+_", "", path.stem)


def read_source(path: Path) -> str:
    """Read Python source, however an editor saved it."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB.")
    text, _ = decode(data, python=True)
    return text.rstrip("\n") + "\n"


def run_source(text: str, filename: str) -> ModuleType:
    module = ModuleType("answer")
    module.__file__ = filename
    linecache.cache[filename] = (len(text), None, text.splitlines(True), filename)  # for messages that quote a line
    exec(compile(text, filename, "exec", dont_inherit=True), vars(module))
    return module


def _starter_lines(block: re.Match[str]) -> str:
    lines = ["".join(parts) for parts in STARTER_LINE.findall(block[2])]
    return "".join(lines) or f"{block[1]}raise NotImplementedError  # your code goes here\n"
