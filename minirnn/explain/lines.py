"""Watching a cell's own code run, statement by statement, the way a debugger does."""

import ast
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minirnn.explain.statements import Statement, statement_at
from minirnn.ops.cell import Cell, several
from minirnn.tensor.devices import is_array, to_device


@dataclass
class Line:
    """One statement as it ran: the values before it, and those that it assigned."""

    statement: Statement
    before: dict[str, NDArray[Any]]
    assigned: dict[str, NDArray[Any]]
    step_names: set[str]  # what the code calls its Step

    def step_method(self, node: ast.AST) -> str | None:
        """For the tree of `step.load("g")`, "load". None if `node` is no call to the Step."""
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=method)) if name in self.step_names:
                return method
        return None

    def calls(self, method: str) -> bool:
        tree = self.statement.tree
        return tree is not None and any(self.step_method(node) == method for node in ast.walk(tree))

    def only_calls(self, *methods: str) -> bool:
        """Does the line just give names to what these methods of the Step return, and compute nothing?"""
        tree = self.statement.tree
        if not isinstance(tree, ast.Assign | ast.AnnAssign) or tree.value is None:
            return False
        return all(self.step_method(part) in methods for part in _parts(tree.value))


def run_watched(run: Callable[[], Any], cell: Cell, returned: Sequence[str]) -> tuple[Any, list[Line]]:
    """Return `run()`, and the lines of the cell's forward or backward that ran. `returned` names what they return."""
    lines: list[Line] = []

    def on_call(frame: FrameType, event: str, argument: Any) -> Callable[..., Any] | None:
        if frame.f_code.co_name not in ("forward", "backward"):
            return None
        is_the_cells = any(type(value) is type(cell) for value in frame.f_locals.values())  # a scan may run a copy
        return _Follower(lines, returned) if is_the_cells else None

    # The hook is taken and put back within one call. A coverage tool pairs each call with its return, and a
    # context manager would hide one half of a pair from it.
    earlier_hook = sys.gettrace()
    sys.settrace(on_call)
    try:
        return run(), lines
    finally:
        sys.settrace(earlier_hook)


class _Follower:
    """Python calls this before each line of one frame, which is just after the line before."""

    def __init__(self, lines: list[Line], returned: Sequence[str]) -> None:
        self.lines, self.returned = lines, returned
        self.statement: Statement | None = None
        self.seen: dict[str, Any] = {}
        self.values: dict[str, NDArray[Any]] = {}

    def __call__(self, frame: FrameType, event: str, result: Any) -> "_Follower":
        statement = statement_at(frame.f_code, frame.f_lineno)
        if event == "exception" or (event == "line" and statement is self.statement):
            return self
        tree = self.statement.tree if self.statement else None
        in_place = _changed_in_place(tree)
        variables = dict(frame.f_locals)
        new = {name: x for name, x in variables.items() if x is not self.seen.get(name) or name == in_place}
        if isinstance(tree, ast.Return) and tree.value is not None and result is not None:
            new = self.computed_in_return(tree.value, several(result))
        assigned = {name: on_host(x) for name, x in new.items() if is_array(x)}
        if self.statement and assigned:
            step_names = {name for name, value in variables.items() if hasattr(value, "affine_backward")}
            self.lines.append(Line(self.statement, self.values, assigned, step_names))
        self.statement, self.seen, self.values = statement, variables, self.values | assigned
        return self

    def computed_in_return(self, expression: ast.expr, results: Sequence[Any]) -> dict[str, Any]:
        """`return o * shown, c` computes h. It only passes c on."""
        parts = _parts(expression)
        if len(parts) != len(results):  # one expression gave them all
            parts = [expression for _ in results]
        named = zip(self.returned, results, parts, strict=False)
        return {name: x for name, x, part in named if not isinstance(part, ast.Name)}


def on_host(x: Any) -> NDArray[Any]:
    return np.array(to_device(x, "cpu"))


def _changed_in_place(tree: ast.stmt | None) -> str | None:
    """For `a += b` or `a[:, :H] = b`, "a"."""
    match tree:
        case ast.AugAssign(target=ast.Name(id=name) | ast.Subscript(value=ast.Name(id=name))):
            return name
        case ast.Assign(targets=[ast.Subscript(value=ast.Name(id=name))]):
            return name
    return None


def _parts(expression: ast.expr) -> list[ast.expr]:
    return expression.elts if isinstance(expression, ast.Tuple) else [expression]
