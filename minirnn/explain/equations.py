"""Writing a line of a cell as an equation.

An equation is a list of pieces. A string is shown as it is. A one-item list holds a variable's name,
and the stepper shows either its symbol or its number.
"""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from minirnn.explain.lines import Line
from minirnn.explain.recording import Arrays
from minirnn.ops.cell import Cell

Pieces: TypeAlias = list[str | list[str]]

OPERATORS: dict[type, tuple[str, int]] = {
    ast.Lt: (" < ", 0), ast.LtE: (" ≤ ", 0), ast.Gt: (" > ", 0), ast.GtE: (" ≥ ", 0), ast.Eq: (" = ", 0),
    ast.Add: (" + ", 1), ast.Sub: (" − ", 1), ast.Mult: (" · ", 2), ast.Div: (" / ", 2), ast.Pow: ("^", 4),
    ast.MatMult: (" @ ", 2),
}  # fmt: skip
FUNCTIONS = {"sigmoid": "σ", "maximum": "max", "minimum": "min"}
ELEMENTWISE = {"sigmoid", "logistic", "clip", "where", "abs"}  # besides NumPy's own elementwise functions
PRODUCT = "A matrix product, which mixes all the units."


@dataclass
class Equation:
    """The right-hand side of a line."""

    pieces: Pieces
    reads: Arrays = field(default_factory=dict)  # the value of each variable among the pieces
    elementwise: bool = True  # can one unit's numbers be put into it?
    remark: str = ""


def equation(line: Line, cell: Cell, readable: dict[str, Arrays]) -> Equation:
    """`readable` has what `step.load` and its like could return at this step."""
    tree = line.statement.tree
    if line.only_calls("drawn"):
        return Equation(["drawn at random"], elementwise=False, remark="It was drawn before the loop began.")
    if isinstance(tree, ast.AugAssign):
        value: ast.expr = ast.BinOp(tree.target, tree.op, tree.value)
    elif isinstance(tree, ast.Return) and isinstance(tree.value, ast.Tuple):
        value = ast.Tuple([part for part in tree.value.elts if not isinstance(part, ast.Name)])
    elif isinstance(tree, ast.Assign | ast.AnnAssign | ast.Return) and tree.value is not None:
        value = tree.value
    else:
        return Equation(["…"], elementwise=False)
    writer = _Writer(line, cell, readable)
    match tree:
        case ast.Assign(targets=[ast.Subscript() as part]) | ast.AugAssign(target=ast.Subscript() as part):
            pieces = [*writer.write(part.value), ", with ", *writer.write(part), " set to ", *writer.write(value)]
            return Equation(pieces, writer.reads, elementwise=False, remark=writer.remark)
    return Equation(writer.write(value), writer.reads, writer.elementwise, writer.remark)


class _Writer:
    def __init__(self, line: Line, cell: Cell, readable: dict[str, Arrays]) -> None:
        self.line, self.cell, self.readable = line, cell, readable
        self.reads: Arrays = {}
        self.elementwise, self.remark = True, ""

    def write(self, node: ast.AST, outside: float = -1) -> Pieces:
        """`outside` is how tightly the surrounding operator binds, which decides on brackets."""
        match node:
            case ast.Name(id=name) if name in self.line.before:
                self.reads[name] = self.line.before[name]
                return [[name]]
            case ast.Attribute(value=ast.Name(id="self"), attr=name) if type(self.setting(name)) in (int, float):
                return [f"{self.setting(name):g}"]
            case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]) if (
                type(op) in OPERATORS
            ):
                sign, binding = OPERATORS[type(op)]
                if isinstance(op, ast.MatMult):
                    self.elementwise, self.remark = False, PRODUCT
                left_binding = binding + 0.5 if isinstance(op, ast.Pow) else binding  # (a^b)^c needs its brackets
                pieces = [*self.write(a, left_binding), sign, *self.write(b, binding + 0.5)]
                return ["(", *pieces, ")"] if binding < outside else pieces
            case ast.UnaryOp(op=ast.USub(), operand=a):
                return ["(−", *self.write(a, 3), ")"] if outside > 2 else ["−", *self.write(a, 3)]
            case ast.IfExp(test=ast.Compare(left=ast.Attribute(attr=name), ops=[ast.Eq()], comparators=[value])) if (
                isinstance(value, ast.Constant) and hasattr(self.cell, name)
            ):
                return self.write(node.body if self.setting(name) == value.value else node.orelse, outside)
            case ast.IfExp(test=test, body=a, orelse=b):
                self.elementwise = False
                return ["(", *self.write(a), f" if {ast.unparse(test)}, else ", *self.write(b), ")"]
            case ast.Tuple(elts=parts):
                return self.listed(parts)
            case ast.Call() if self.line.step_method(node):
                return self.step_call(node)
            case ast.Call(func=ast.Attribute(value=owner, attr=name)) if self.holds_arrays(owner):  # c.mean(axis=1)
                self.elementwise = False
                return [*self.write(owner, 5), f".{name}(", *self.listed([*node.args, *node.keywords]), ")"]
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                return self.call(name, node)
            case ast.Attribute(value=a, attr="T"):
                self.elementwise = False
                return [*self.write(a, 5), "ᵀ"]
            case ast.Subscript(value=a, slice=key):
                self.elementwise = False
                return [*self.write(a, 5), ast.unparse(ast.Subscript(ast.Name(""), key))]
        if self.holds_arrays(node):  # the text shows none of their numbers
            self.elementwise = False
        return [ast.unparse(node)]

    def holds_arrays(self, node: ast.AST) -> bool:
        names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        return not names.isdisjoint([*self.line.before, *self.line.step_names])

    def step_call(self, node: ast.Call) -> Pieces:
        method = self.line.step_method(node) or ""
        names = [a.value for a in node.args if isinstance(a, ast.Constant) and isinstance(a.value, str)]
        if len(names) == 1 and names[0] in self.readable.get(method, {}):
            name, value = names[0], self.readable[method][names[0]]
            shadowed = name in self.line.before and not np.array_equal(self.line.before[name], value)
            if shadowed or name in self.line.assigned:
                name = f"{name}_{method}"  # a variable has the same name
            self.reads[name] = value
            return [[name]]

        self.elementwise = False
        if method in ("affine_backward", "recurrent_backward"):
            self.remark = PRODUCT
            gates = [keyword.arg for keyword in node.keywords if keyword.arg]
            block = f"[{', '.join(gates)}]" if 0 < len(gates) < len(self.cell.gates) else ""
            return ["[", *self.listed([keyword.value for keyword in node.keywords]), f"] u{block}ᵀ"]
        if method not in ("input", "recurrent", "affine"):
            return [ast.unparse(node)]
        self.remark = PRODUCT
        block = f"[{', '.join(names)}]" if names else ""
        from_input: Pieces = [["x"], f" w{block} + b{block}"]
        if method == "input":
            return from_input
        h = node.args[0] if node.args else node.keywords[0].value
        from_state: Pieces = [*self.write(h, 3), f" u{block}"]
        return [*from_input, " + ", *from_state] if method == "affine" else [*from_state, " + e"]

    def call(self, name: str, node: ast.Call) -> Pieces:
        function = getattr(np, name, None)
        if name not in ELEMENTWISE and not (isinstance(function, np.ufunc) and function.signature is None):
            self.elementwise = False
        if name == "where" and len(node.args) == 3:
            condition, a, b = (self.write(arg) for arg in node.args)
            return ["(", *a, " if ", *condition, ", else ", *b, ")"]
        if name == "abs" and len(node.args) == 1:
            return ["|", *self.write(node.args[0]), "|"]
        return [f"{FUNCTIONS.get(name, name)}(", *self.listed([*node.args, *node.keywords]), ")"]

    def listed(self, nodes: Sequence[ast.AST]) -> Pieces:
        return [piece for node in nodes for piece in (", ", *self.write(node))][1:]

    def setting(self, name: str) -> Any:
        return getattr(self.cell, name, None)
