"""The slips that people make in one line of a backward pass, as edits to its syntax tree."""

import ast
import copy
from ast import unparse


def edits(statement, function):
    """Yield (kind of fault, new text of the line) for one statement of `function`."""
    if isinstance(statement, ast.For):
        yield "loop direction", f"for {unparse(statement.target)} in {forwards(statement.iter)}:"
        return
    yield from statement_edits(statement, function)
    indices = {id(part) for node in ast.walk(statement) for part in index_parts(node)}
    for position, node in enumerate(ast.walk(statement)):
        if id(node) in indices:
            changes = index_edits(node, statement)
        else:
            changes = [*arithmetic_edits(node), *layout_edits(node), *variable_edits(node, function)]
        for kind, text in changes:
            yield kind, replaced(statement, position, text)


def forwards(steps):
    """range(n), from reversed(range(n)) or range(n - 1, -1, -1)."""
    first = steps.args[0]
    return unparse(first) if steps.func.id == "reversed" else f"range({unparse(first.left)})"


def index_parts(node):
    return ast.walk(node.slice) if isinstance(node, ast.Subscript) else ()


def replaced(statement, position, text):
    """The statement's source, with `text` in place of the node that ast.walk meets at `position`."""
    statement = copy.deepcopy(statement)
    old = list(ast.walk(statement))[position]

    class Replace(ast.NodeTransformer):
        def visit(self, node):
            return ast.parse(text, mode="eval").body if node is old else self.generic_visit(node)

    return unparse(Replace().visit(statement))


def statement_edits(statement, function):
    match statement:
        case ast.AugAssign(target, op, value):
            start = f"{unparse(target)} {'+=' if isinstance(op, ast.Add) else '-='}"
            yield "overwritten sum", f"{unparse(target)} = {unparse(value)}"
            yield "sign", f"{unparse(target)} {'-=' if isinstance(op, ast.Add) else '+='} {unparse(value)}"
        case ast.Assign([ast.Name() | ast.Subscript() as target], value):
            start = f"{unparse(target)} ="
            yield "sign", f"{start} {unparse(ast.UnaryOp(ast.USub(), value))}"
            if isinstance(target, ast.Name) and is_carry(statement, function):
                yield "misnamed carry", f"{target.id}_new = {unparse(value)}"
        case _:
            return
    for factor in (2, 0.5):
        yield "extra factor", f"{start} {unparse(ast.BinOp(value, ast.Mult(), ast.Constant(factor)))}"


def is_carry(assignment, function):
    """Is this name set inside a loop, and also before it?"""
    name = assignment.targets[0].id
    for loop in ast.walk(function):
        if isinstance(loop, ast.For) and assignment in loop.body:
            return any(node.id == name and node.lineno < loop.lineno for node in assigned(function))
    return False


def assigned(function):
    return [node for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def arithmetic_edits(node):
    match node:
        case ast.BinOp(ast.Constant(1), ast.Sub(), ast.BinOp(value, ast.Pow(), ast.Constant(2))):
            y = f"({unparse(value)})"
            for slope in (f"1 - {y}", f"{y} * (1 - {y})", f"1 - np.tanh({y}) ** 2", f"(1 - {y}) ** 2"):
                yield "wrong slope", slope
        case ast.BinOp(ast.Constant(1), ast.Sub(), value):
            yield "wrong slope", f"1 - ({unparse(value)}) ** 2"
        case ast.Call(ast.Name("sig_slope"), [value]):
            yield "wrong slope", unparse(value)
            yield "wrong slope", f"sig_slope(sig({unparse(value)}))"
        case ast.Compare(left, [ast.Gt()], [right]):
            yield "wrong slope", f"{unparse(left)} < {unparse(right)}"
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
            yield "sign", unparse(ast.BinOp(left, ast.Sub() if isinstance(op, ast.Add) else ast.Add(), right))
            yield "dropped term", unparse(left)
            yield "dropped term", unparse(right)
        case ast.BinOp(left, ast.Mult() | ast.Div(), right):
            yield "dropped factor", unparse(left)
            yield "dropped factor", unparse(right)
            yield "extra factor", f"{unparse(node)} * ({unparse(right)})"


def layout_edits(node):
    match node:
        case ast.Attribute(value, "T"):
            yield "transpose", unparse(value)
        case ast.Call(ast.Attribute(_, "outer"), [left, right]):
            yield "transpose", f"np.outer({unparse(right)}, {unparse(left)})"
        case ast.Call(ast.Attribute(_, "einsum"), [subscripts, left, right]):
            yield "transpose", f"np.einsum({unparse(subscripts)}, {unparse(right)}, {unparse(left)})"
        case ast.Subscript(value, ast.Slice(None, ast.UnaryOp())):
            yield "wrong step", f"{unparse(value)}[1:]"
        case ast.Call(ast.Attribute(value, "sum"), [], keywords):
            yield "mean for sum", unparse(ast.Call(ast.Attribute(value, "mean"), [], keywords))


def variable_edits(node, function):
    match node:
        case ast.Name(name, ast.Load()):
            known = {other.id for other in assigned(function) if other.lineno < node.lineno}
            known |= {argument.arg for argument in function.args.args}
            if name in known:
                yield from (("wrong variable", other) for other in sorted(known - {name}))
        case ast.Attribute(ast.Name("self"), name, ast.Load()):
            known = {unparse(other) for other in ast.walk(function) if is_own_attribute(other)}
            yield from (("wrong variable", other) for other in sorted(known - {f"self.{name}"}))


def is_own_attribute(node):
    return isinstance(node, ast.Attribute) and unparse(node.value) == "self"


def index_edits(node, statement):
    match node:
        case ast.BinOp(ast.Name("t")):
            yield "wrong step", "t"
        case ast.Name("t") if not any(isinstance(n, ast.BinOp) and n.left is node for n in ast.walk(statement)):
            yield "wrong step", "t - 1"
            yield "wrong step", "t + 1"
