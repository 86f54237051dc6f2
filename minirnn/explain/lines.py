"""Watching a cell's own code run, statement by statement, the way a debugger does."""

import ast
import functools
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minirnn.ops.cell import Cell
from minirnn.places import place
from minirnn.tensor.devices import is_array, to_device


@dataclass(eq=False)
class Statement:
    place: str  # "cells.py, line 87"
    text: str
    tree: ast.stmt | None  # None if the source can't be found, as for code typed at a bare prompt


@dataclass
class Line:
    """One statement as it ran: the values before it, and those that it assigned."""

    statement: Statement
    before: dict[str, NDArray[Any]]
    assigned: dict[str, NDArray[Any]]


@contextmanager
def watching(cell: Cell, returned: list[str]) -> Iterator[list[Line]]:
    """Collect the lines of `cell.forward` or `cell.backward`. `returned` names the values of a `return`."""
    lines: list[Line] = []

    def on_call(frame: FrameType, event: str, argument: Any) -> Callable[..., Any] | None:
        code = frame.f_code
        mine = code.co_name in ("forward", "backward") and any(value is cell for value in frame.f_locals.values())
        return _Follower(lines, returned) if mine else None

    debugger = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield lines
    finally:
        sys.settrace(debugger)


class _Follower:
    """Python calls this before each line of one frame, which is just after the line before."""

    def __init__(self, lines: list[Line], returned: list[str]) -> None:
        self.lines, self.returned = lines, returned
        self.statement: Statement | None = None
        self.seen: dict[str, Any] = {}
        self.values: dict[str, NDArray[Any]] = {}

    def __call__(self, frame: FrameType, event: str, result: Any) -> "_Follower":
        statement = statement_at(frame.f_code, frame.f_lineno)
        if event == "exception" or (event == "line" and statement is self.statement):
            return self
        tree = self.statement.tree if self.statement else None
        in_place = ast.unparse(tree.target) if isinstance(tree, ast.AugAssign) else None
        local = dict(frame.f_locals)
        new = {name: x for name, x in local.items() if x is not self.seen.get(name) or name == in_place}
        if isinstance(tree, ast.Return) and tree.value is not None and result is not None:
            parts = tree.value.elts if isinstance(tree.value, ast.Tuple) else [tree.value]
            results = result if isinstance(result, tuple | list) else [result]
            named = [isinstance(part, ast.Name) for part in parts] * len(results)
            new = {name: x for name, x, plain in zip(self.returned, results, named, strict=False) if not plain}
        assigned = {name: on_host(x) for name, x in new.items() if is_array(x)}
        if self.statement and assigned:
            self.lines.append(Line(self.statement, self.values, assigned))
        self.statement, self.seen, self.values = statement, local, self.values | assigned
        return self


def on_host(x: Any) -> NDArray[Any]:
    return np.array(to_device(x, "cpu"))


def statement_at(code: CodeType, number: int) -> Statement:
    found = _statements(code, code.co_filename)
    return found.setdefault(number, Statement(f"line {number}", "(the source is not available)", None))


def statement_with(function: Callable[..., Any], text: str) -> Statement:
    """The first statement of one of the library's functions that contains `text`."""
    found = _statements(function.__code__, function.__code__.co_filename).values()
    return next((statement for statement in found if text in statement.text), Statement("", "", None))


@functools.lru_cache(maxsize=128)
def _statements(code: CodeType, filename: str) -> dict[int, Statement]:
    """Each line number's simple statement."""
    try:
        lines, first = inspect.getsourcelines(code)
        source = textwrap.dedent("".join(lines))
        nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    except (OSError, SyntaxError):
        return {}
    found: dict[int, Statement] = {}
    for node in (node for node in nodes if not hasattr(node, "body")):
        numbers = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        text = textwrap.dedent("".join(lines[numbers.start - 1 : numbers.stop - 1])).rstrip()
        statement = Statement(place(filename, first + node.lineno - 1), text, node)
        found |= {first + number - 1: statement for number in numbers}
    return found
