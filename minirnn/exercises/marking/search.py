"""Finding the answers to an exercise among a learner's files, by what they define and not by what they are called."""

import ast
import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from minirnn.exercises import catalogue
from minirnn.exercises.catalogue import Exercise
from minirnn.exercises.handout import first_line
from minirnn.exercises.marking.needs import fingerprint, needed
from minirnn.exercises.marking.program import CODE_FILE, DEFINITIONS, Cell, Program, Statement, without_magics

# What downloading, copying and handing in again add to a name: "gate (1)", "gate-2", "gate - Copy".
COPY = re.compile(r"^copy of |( ?\(\d+\)|-\d+|[ -]+copy ?\d*)+$")


@dataclass
class Answer:
    program: Program
    statements: list[Statement] = field(default_factory=list)  # the definitions, and what they need
    home: Cell | None = None  # the cell that defines it
    whole_file: bool = False  # should the file be run as it is?
    remark: str = ""
    reading: str = ""  # what sets it apart from another reading of the same definition

    @property
    def place(self) -> str:
        if self.home and self.home.number:
            return f"{self.program.name}, cell {self.home.number}"
        return self.program.name

    @property
    def lines(self) -> list[tuple[str, Cell, int]]:
        """The code to run: each line, with its cell and its number there."""
        if self.home and not self.statements:  # a cell with a syntax error
            return [(line, self.home, k) for k, line in enumerate(without_magics(self.home.text), 1)]
        return [
            (line, statement.cell, k)
            for statement in self.statements
            for k, line in enumerate(statement.text.split("\n"), first_line(statement.node))
        ]


@dataclass
class Found:
    answers: list[Answer] = field(default_factory=list)
    starter: bool = False  # was the untouched starter there?
    doubts: list[str] = field(default_factory=list)


def find_answers(exercise: Exercise, programs: Sequence[Program], marked: Sequence[Exercise]) -> Found:
    """`marked` are all the exercises that are being marked, some of which may ask for the same names."""
    names = asked_names(exercise)
    known = {**catalogue.bundled(), **{other.name: other for other in marked}}
    rivals = [other for other in known.values() if other.name != exercise.name and names & asked_names(other)]
    found, fallbacks = Found(), []
    for program in programs:
        if _is_named_for(program, exercise):
            _search(program, exercise, rivals, [], found)
            if not any(names & statement.binds for statement in program.statements if _is_attempt(statement, program)):
                fallbacks.append(program)
        elif not any(_is_named_for(program, rival) for rival in rivals):
            _search(program, exercise, rivals, [rival for rival in rivals if rival in marked], found)
    if not found.answers:  # the file may import its answer, or make it in some way that can't be seen from here
        found.answers = [Answer(program, whole_file=True) for program in fallbacks if not program.is_notebook]
    return found


@functools.cache
def asked_names(exercise: Exercise) -> frozenset[str]:
    """What `check` takes from the answer. If that can't be seen, what the solution defines."""
    statements = Program([Cell(exercise.text)]).statements
    solved = {name for s in Program([Cell(exercise.solution)]).statements for name in s.binds}
    functions = [s.node for s in statements if isinstance(s.node, ast.FunctionDef)]
    answer = next((f.args.args[0].arg for f in functions if f.name == "check" and f.args.args), "answer")
    taken = {
        node.attr
        for function in functions
        for node in ast.walk(function)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == answer
    }
    return frozenset(taken & solved or {function.name for function in functions} & solved | set(exercise.defines))


def _search(
    program: Program, exercise: Exercise, rivals: list[Exercise], claimants: list[Exercise], found: Found
) -> None:
    """Add what `program` holds to `found`. A definition that isn't checked by name could be one of `claimants`'."""
    names, choices = sorted(asked_names(exercise)), []
    for name in names:
        attempts, untouched = _attempts(program, name, exercise, rivals)
        unclear = [s for s in attempts if claimants and not _checks_of(s, name, program)]
        if unclear and len(unclear) == len(attempts):
            others = " or ".join(other.name for other in claimants)
            where = Answer(program, home=unclear[-1].cell).place
            found.doubts.append(f"{name} in {where} could also answer {others}. Name the file after its exercise.")
        attempts = [s for s in attempts if s not in unclear]
        found.starter = found.starter or bool(untouched)
        choices.append((_latest(attempts), untouched[-1:]))

    broken = [cell for cell in program.broken if _seems_to_define(cell, names)]
    if not any(attempts for attempts, _ in choices):
        if broken and not claimants:
            found.answers.append(Answer(program, home=broken[-1], whole_file=not program.is_notebook))
        elif broken:
            found.doubts.append(f"{Answer(program, home=broken[-1]).place} has a syntax error.")
        return
    for definitions in itertools.product(
        *(attempts or starter for attempts, starter in choices if attempts or starter)
    ):
        home = max(definitions, key=lambda statement: statement.index).cell
        later = [cell.number for cell in broken if (cell.number or 0) > (home.number or 0)]
        remark = f"Cell {later[-1]} has a syntax error, so the attempt in cell {home.number} counts." if later else ""
        is_final = all(_end_of(s, names, program) == len(program.statements) for s in definitions)
        readings = _readings(program, definitions, names)
        if is_final and not program.is_notebook:  # Python itself says what a file means
            found.answers.append(Answer(program, readings[-1], home, whole_file=True))
            continue
        found.answers.append(Answer(program, readings[0], home, remark=remark))
        if readings[1:]:
            change = [statement for statement in readings[1] if statement not in readings[0]][-1]
            where = f"in cell {change.cell.number}" if change.cell.number else f"on line {change.node.lineno}"
            found.answers.append(Answer(program, readings[1], home, reading=f" with the change {where}"))


def _attempts(
    program: Program, name: str, exercise: Exercise, rivals: list[Exercise]
) -> tuple[list[Statement], list[Statement]]:
    """The definitions of `name` that may be meant for `exercise`: those worked on, and the untouched starters."""
    attempts, untouched = [], []
    is_variable = name not in exercise.defines
    for statement in program.statements:
        if name not in statement.binds or not (is_variable or _is_attempt(statement, program)):
            continue
        checks = _checks_of(statement, name, program)
        if checks and checks[0][1] != exercise.name and checks[0][1] in [rival.name for rival in rivals]:
            continue
        mark = fingerprint(needed(program, [statement], _end_of(statement, [name], program)))
        if mark == _starter_fingerprint(exercise, name):
            untouched.append(statement)
        elif any(mark == _starter_fingerprint(rival, name) for rival in rivals):
            continue
        elif checks or _is_named_for(program, exercise) or _has_the_form(statement, name, exercise):
            attempts.append(statement)
    return attempts, untouched


def _latest(attempts: list[Statement]) -> list[Statement]:
    """The last attempt. If another was run more recently, nothing says which is meant, so both."""
    if not attempts:
        return []
    run_last = max(reversed(attempts), key=lambda statement: statement.cell.run_as or 0)
    return [attempts[-1]] if run_last is attempts[-1] else [run_last, attempts[-1]]


def _readings(program: Program, definitions: Sequence[Statement], names: list[str]) -> list[list[Statement]]:
    """The answer with what it needs. If that changes further down, there may be two ways to read it."""
    last = max(definitions, key=lambda statement: statement.index)
    checks = [check.index for name in last.binds for check, _ in _checks_of(last, name, program)]
    end_of_cell = max(s.index for s in program.statements if s.cell is last.cell) + 1
    end = _end_of(last, names, program)
    early = needed(program, definitions, max(checks, default=min(end_of_cell, end)))
    late = needed(program, definitions, end)
    changes = [s for s in late if s not in early]
    mended = all(isinstance(s.node, DEFINITIONS) or s.changes for s in changes)
    if not changes or (mended and not checks):
        return [late]
    return [early, late]


def _end_of(definition: Statement, names: Sequence[str], program: Program) -> int:
    """The number of the statement that replaces `definition`, or else the end of the program."""
    mine = definition.binds.intersection(names)
    after = program.statements[definition.index + 1 :]
    return next((s.index for s in after if mine & s.binds and _is_attempt(s, program)), len(program.statements))


def _checks_of(definition: Statement, name: str, program: Program) -> list[tuple[Statement, str]]:
    """Each `check("bptt", RNN)` or `save(...)` that is given this definition, and the exercise that it names."""
    checks = []
    for statement in program.statements[definition.index + 1 : _end_of(definition, [name], program)]:
        for call in (part for part in statement.parts if isinstance(part, ast.Call) and part.args):
            function = getattr(call.func, "attr", getattr(call.func, "id", ""))
            given = [getattr(argument, "id", "") for argument in call.args[1:]]
            if function in ("check", "save") and name in given and isinstance(call.args[0], ast.Constant):
                checks.append((statement, _exercise_named(str(call.args[0].value))))
    return checks


def _exercise_named(text: str) -> str:
    try:
        return catalogue.find(text, catalogue.bundled()).name
    except ValueError:  # an instructor's
        return catalogue.name_of(Path(text))


def _is_attempt(statement: Statement, program: Program) -> bool:
    """A def, a class, a lambda or another name for one. `probabilities = model(x)` only reuses the name."""
    node = statement.node
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Name):
        earlier = program.statements[: statement.index]
        return any(node.value.id in s.binds and isinstance(s.node, DEFINITIONS) for s in earlier)
    if isinstance(node, ast.Assign):
        return isinstance(node.value, ast.Lambda)
    return any(isinstance(part, DEFINITIONS) for part in statement.parts)


def _has_the_form(statement: Statement, name: str, exercise: Exercise) -> bool:
    """Other people write a `backward` or an `RNN` too. An answer has the starter's arguments, or its methods."""
    mine = statement.node
    given = next((s.node for s in _starter(exercise).statements if name in s.binds), None)
    if isinstance(mine, ast.FunctionDef) and isinstance(given, ast.FunctionDef):
        most, wanted = len(mine.args.posonlyargs + mine.args.args), len(given.args.posonlyargs + given.args.args)
        return most - len(mine.args.defaults) <= wanted and (wanted <= most or mine.args.vararg is not None)
    if isinstance(mine, ast.ClassDef) and isinstance(given, ast.ClassDef) and given.bases:
        kinds = {ast.unparse(base).rpartition(".")[2] for base in mine.bases}
        other_kinds = {"Op", "Cell", "Module"} - {ast.unparse(base).rpartition(".")[2] for base in given.bases}
        return not kinds & other_kinds
    return True


def _is_named_for(program: Program, exercise: Exercise) -> bool:
    stem = COPY.sub("", CODE_FILE.sub("", Path(program.name).name).casefold())
    return re.sub(r"^\d+_", "", stem) == exercise.name.casefold() or program.title == exercise.title


def _seems_to_define(cell: Cell, names: list[str]) -> bool:
    return any(re.search(rf"^\s*(class|def)\s+{name}\b", cell.text, re.MULTILINE) for name in names)


@functools.cache
def _starter(exercise: Exercise) -> Program:
    return Program([Cell(exercise.starter)])


@functools.cache
def _starter_fingerprint(exercise: Exercise, name: str) -> tuple[str, ...]:
    program = _starter(exercise)
    definitions = [statement for statement in program.statements if name in statement.binds]
    return fingerprint(needed(program, definitions[-1:], len(program.statements))) if definitions else ()
