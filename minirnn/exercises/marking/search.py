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
from minirnn.exercises.marking.program import CODE_FILE, DEFINITIONS, Cell, Program, Statement

# What downloading, copying and handing in again add to a name: "gate (1)", "gate-2", "gate - Copy".
COPY = re.compile(r"^copy of |( ?\(\d+\)|-\d+|[ -]+copy ?\d*)+$")
CHECK = re.compile(r"""\bcheck\(["'](\w+)""")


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
            return [(line, self.home, k) for k, line in enumerate(self.home.python_lines, 1)]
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
    known = {**catalogue.bundled(), **{other.name: other for other in marked}}
    others = [other for other in known.values() if other.name != exercise.name]
    rivals = [other for other in others if asked_names(exercise) & asked_names(other)]
    found = Found()
    for program in programs:
        try:
            Search(program, exercise, rivals, marked, found).run()
        except RecursionError:
            found.doubts.append(f"{program.name} has code that is nested too deeply to search.")
    if not found.answers and not found.doubts:  # a file may import its answer, or make it in some unforeseen way
        named = [p for p in programs if not p.is_notebook and _is_named_for(p, exercise)]
        found.answers = [Answer(p, whole_file=True) for p in named if not exercise.is_untouched(p.cells[0].text)]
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
    return frozenset(taken & solved or exercise.defines or solved)


class Search:
    """The search of one file, which adds to `found`. `rivals` are other exercises that ask for the same names."""

    def __init__(
        self, program: Program, exercise: Exercise, rivals: list[Exercise], marked: Sequence[Exercise], found: Found
    ) -> None:
        self.program, self.exercise, self.rivals, self.found = program, exercise, rivals, found
        self.names = sorted(asked_names(exercise))
        self.is_named = _is_named_for(program, exercise)
        self.is_a_rivals = not self.is_named and any(_is_named_for(program, rival) for rival in rivals)
        # The exercises that could claim a definition, if nothing says which one it is for.
        self.claimants = [] if self.is_named else [rival.name for rival in rivals if rival in marked]

    def run(self) -> None:
        choices, is_started = [], False
        for name in self.names:
            attempts, starters = self.definitions(name)
            attempts = self.likeliest(attempts, name)
            is_started = is_started or bool(attempts)
            self.found.starter = self.found.starter or bool(starters)
            if attempts or starters:
                choices.append(attempts or starters[-1:])

        broken = [cell for cell in self.program.broken if self.is_broken_attempt(cell)]
        if is_started:
            for definitions in itertools.product(*choices):
                self.add(definitions, broken)
        elif broken and self.claimants and self.exercise.name not in CHECK.findall(broken[-1].text):
            self.doubt(broken[-1], "has a syntax error, and doesn't say which exercise it answers.")
        elif broken:
            self.found.answers.append(Answer(self.program, home=broken[-1], whole_file=not self.program.is_notebook))

    def definitions(self, name: str) -> tuple[list[Statement], list[Statement]]:
        """Those of `name` that may be meant for this exercise: the ones worked on, and the untouched starters."""
        program, exercise = self.program, self.exercise
        attempts, starters = [], []
        is_variable = name not in exercise.defines
        for statement in program.statements:
            if name not in statement.binds or not (is_variable or _is_attempt(statement, program)):
                continue
            checked_as = next((label for _, label in _checks_of(statement, name, program)), None)
            if checked_as != exercise.name and (self.is_a_rivals or checked_as in [r.name for r in self.rivals]):
                continue
            code = fingerprint(needed(program, [statement], _end_of(statement, [name], program)))
            if code == _starter_fingerprint(exercise, name):
                starters.append(statement)
            elif planted := [rival.name for rival in self.rivals if code == _starter_fingerprint(rival, name)]:
                if self.is_named:
                    self.doubt(statement.cell, f"holds the starter of {planted[0]}, which is not the learner's work.")
            elif checked_as or self.is_named or _has_the_form(statement, name, exercise):
                attempts.append(statement)
        return attempts, starters

    def likeliest(self, attempts: list[Statement], name: str) -> list[Statement]:
        """The attempt that counts, or several if nothing says which does."""
        checked = [statement for statement in attempts if _checks_of(statement, name, self.program)]
        if self.rivals and checked:  # a later one may be a second try, or the answer to a rival
            return _latest(checked) + attempts[attempts.index(checked[-1]) + 1 :][-1:]
        if self.claimants and attempts:
            others = " or ".join(self.claimants)
            self.doubt(attempts[-1].cell, f"defines {name}, which could also answer {others}. Rename the file.")
            return []
        return _latest(attempts)

    def add(self, definitions: Sequence[Statement], broken: list[Cell]) -> None:
        program, answers = self.program, self.found.answers
        home = max(definitions, key=lambda statement: statement.index).cell
        readings = _readings(program, definitions, self.names)
        is_final = all(_end_of(s, self.names, program) == len(program.statements) for s in definitions)
        if is_final and not program.is_notebook:  # Python itself says what a file means
            answers.append(Answer(program, readings[-1], home, whole_file=True))
            return
        answers.append(Answer(program, readings[0], home))
        if later := [cell.number for cell in broken if (cell.number or 0) > (home.number or 0)]:
            answers[-1].remark = f"Cell {later[-1]} has a syntax error, so the attempt in cell {home.number} counts."
        if readings[1:]:
            change = [statement for statement in readings[1] if statement not in readings[0]][-1]
            where = f"in cell {change.cell.number}" if change.cell.number else f"on line {change.node.lineno}"
            answers.append(Answer(program, readings[1], home, reading=f" with the change {where}"))

    def is_broken_attempt(self, cell: Cell) -> bool:
        """A cell with a syntax error can only be judged by its text."""
        checked_as = set(CHECK.findall(cell.text))
        is_a_rivals = self.is_a_rivals or any(rival.name in checked_as for rival in self.rivals)
        if is_a_rivals and self.exercise.name not in checked_as:
            return False
        return any(re.search(rf"^\s*(class|def)\s+{name}\b", cell.text, re.MULTILINE) for name in self.names)

    def doubt(self, cell: Cell, text: str) -> None:
        self.found.doubts.append(f"{Answer(self.program, home=cell).place} {text}")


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


@functools.cache
def _starter(exercise: Exercise) -> Program:
    return Program([Cell(exercise.starter)])


@functools.cache
def _starter_fingerprint(exercise: Exercise, name: str) -> tuple[str, ...]:
    program = _starter(exercise)
    definitions = [statement for statement in program.statements if name in statement.binds]
    return fingerprint(needed(program, definitions[-1:], len(program.statements))) if definitions else ()
