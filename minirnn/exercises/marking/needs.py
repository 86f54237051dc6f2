"""Picking out the statements that an answer needs, so that training, plots and failed experiments are never run."""

import ast
import builtins
from collections.abc import Sequence

from minirnn.exercises.marking.program import DEFINITIONS, Program, Statement

IMPORTS = (ast.Import, ast.ImportFrom)


def needed(program: Program, answer: Sequence[Statement], moment: int) -> list[Statement]:
    """`answer` and all that it depends on, in order, if it is called just before statement number `moment`."""
    last = max(statement.index for statement in answer)
    own = {name: statement for statement in answer for name in statement.binds}
    # After the answer come its tests and its training, whose variables are not meant for it.
    usable = [s for s in program.statements if s.index <= last or _is_preparation(s)]
    chosen: set[Statement] = set()
    seen: set[tuple[Statement, int]] = set()
    waiting = [(statement, moment) for statement in answer]

    while waiting:
        statement, called_at = job = waiting.pop()
        if job in seen:
            continue
        seen.add(job)
        chosen.add(statement)
        at_once, later = statement.reads
        reads = [(name, statement.index) for name in at_once] + [(name, called_at) for name in later]
        for name, time in reads:
            if name in own and own[name].index < time:
                waiting.append((own[name], time))
            elif source := _source_of(name, time, usable, program):
                # What a class inherits, or an alias stands for, is called when the answer is.
                is_code = isinstance(source.node, DEFINITIONS) and not _calls_something(statement)
                waiting.append((source, called_at if is_code else time))
            elif not hasattr(builtins, name):
                waiting += [(s, time) for s in usable if "*" in s.binds]
        if not isinstance(statement.node, IMPORTS):
            between = [s for s in usable if statement.index < s.index < called_at]
            waiting += [(s, called_at) for s in between if s.changes & statement.binds]
    return sorted(chosen, key=lambda statement: statement.index)


def fingerprint(statements: Sequence[Statement]) -> tuple[str, ...]:
    """The same for two answers that differ only in their comments, their layout and their imports."""
    return tuple(ast.dump(s.node) for s in statements if not isinstance(s.node, IMPORTS))


def _source_of(name: str, time: int, usable: list[Statement], program: Program) -> Statement | None:
    """The last usable statement to set `name` before `time`. Cells get run out of order, so failing that, the first."""
    before = [s for s in usable if name in s.binds and s.index < time]
    if before:
        return before[-1]
    return next((s for s in program.statements if name in s.binds), None)


def _is_preparation(statement: Statement) -> bool:
    """A definition, an import, a plain value or a method added to a class. None of them takes any time."""
    if isinstance(statement.node, DEFINITIONS + IMPORTS):
        return True
    calls = [part for part in statement.parts if isinstance(part, ast.Call)]
    is_simple = isinstance(statement.node, ast.Assign | ast.AnnAssign | ast.Expr)
    return is_simple and all(getattr(call.func, "id", "") == "setattr" for call in calls)


def _calls_something(statement: Statement) -> bool:
    return any(isinstance(part, ast.Call) for part in statement.parts)
