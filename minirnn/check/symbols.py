"""Turning a recorded step into SymPy expressions."""

import math
import operator
from fractions import Fraction
from typing import Any

from minirnn.extras import require
from minirnn.symbolic.values import Value

sympy = require("sympy", "notebooks", "mr.prove")


class sigma(sympy.Function):  # type: ignore[name-defined,misc]
    """The sigmoid, kept in one piece. tests/check/test_proof.py checks this rule against its definition."""

    def fdiff(self, argindex: int = 1) -> Any:
        return self * (1 - self)

    def _eval_rewrite_as_exp(self, a: Any, **_: Any) -> Any:
        return 1 / (1 + sympy.exp(-a))

    def _eval_is_extended_positive(self) -> bool:
        return True

    def _eval_is_finite(self) -> bool:
        return True

    def _eval_evalf(self, precision: int) -> Any:
        return self.rewrite(sympy.exp)._eval_evalf(precision) if self.is_number else None


class rounded(sympy.Function):  # type: ignore[name-defined,misc]
    """A positive constant, such as 1.4142135623730951, whose last digits are round-off. It too stays in one piece."""

    is_positive = True

    def _eval_evalf(self, precision: int) -> Any:
        return self.args[0]._eval_evalf(precision)

    def _sympystr(self, printer: Any) -> str:
        return f"{float(self):.12g}"

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        digits = printer._print(sympy.Float(self.args[0], 12))
        return digits if exp is None else rf"\left({digits}\right)^{{{exp}}}"


SMOOTH: dict[str, Any] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv,
    "power": operator.pow, "negative": operator.neg, "sigmoid": sigma, "log1p": lambda a: sympy.log(1 + a),
    **{name: getattr(sympy, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
}  # fmt: skip
BRANCHING: dict[str, Any] = {
    "maximum": sympy.Max, "minimum": sympy.Min, "absolute": sympy.Abs, "sign": sympy.sign, "less": sympy.Lt,
    "less_equal": sympy.Le, "greater": sympy.Gt, "greater_equal": sympy.Ge, "equal": sympy.Eq, "not_equal": sympy.Ne,
    "and": sympy.And, "or": sympy.Or, "not": sympy.Not, "where": lambda c, a, b: sympy.Piecewise((a, c), (b, True)),
}  # fmt: skip


def constant(number: float) -> Any:
    """0.1 as 1/10 and 0.333... as 1/3, since that is what was meant. Any other number is marked as `rounded`."""
    if not math.isfinite(number):
        return sympy.Float(number)
    for simple in Fraction(number).limit_denominator(1000), Fraction(f"{number:.6e}"):
        if math.isclose(simple, number, rel_tol=1e-14):
            return sympy.Rational(simple)
    size = rounded(sympy.Rational(abs(number)))
    return size if number > 0 else -size


def written(value: Value, symbols: dict[Value, Any]) -> Any:
    """`value` as a formula to read, in terms of the nearest values that have symbols."""
    if value.op == "constant":
        return constant(value.number)
    args = [symbols[arg] if arg in symbols else written(arg, symbols) for arg in value.args]
    return (SMOOTH | BRANCHING)[value.op](*args) if args else symbols[value]
