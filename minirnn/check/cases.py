"""Splitting a step that branches into cases, in each of which it is smooth."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from minirnn.check.identities import ROUND_OFF, is_zero
from minirnn.check.symbols import BRANCHING, SMOOTH, constant, sigma, sympy
from minirnn.check.witness import Bounds, varies
from minirnn.symbolic.values import Value

# For each rising function: the two ends of its range, and its inverse.
RISING: dict[Any, tuple[float, float, Callable[[float], float]]] = {
    sympy.exp: (0, math.inf, math.log),
    sympy.log: (-math.inf, math.inf, math.exp),
    sympy.tanh: (-1, 1, math.atanh),
    sigma: (0, 1, lambda y: math.log(y / (1 - y))),
}


class Case:
    """One way for every max, clip and `where` to fall. Within it, the step is smooth and can be differentiated.

    A tie such as a = 0 is a boundary, with no derivative, and is left out. But a tie that might hold over a whole
    region is a case like any other.
    """

    def __init__(self, choices: list[bool]) -> None:
        self.choices, self.made = choices, 0
        self.bounds: Bounds = {}

    def evaluate(self, value: Value, known: dict[Value, Any]) -> Any:
        if value in known:
            return known[value]
        if value.op == "constant":
            known[value] = constant(value.number)
        elif value.op == "where":
            condition, if_true, if_false = value.args
            known[value] = self.evaluate(if_true if self.evaluate(condition, known) else if_false, known)
        else:
            known[value] = self.apply(value.op, *[self.evaluate(arg, known) for arg in value.args])
        return known[value]

    def apply(self, op: str, *args: Any) -> Any:
        if op in ("and", "or", "not"):
            return bool(BRANCHING[op](*args))
        if sympy.nan in args:  # as in NumPy, NaN spreads, and is unequal to everything
            return sympy.nan if op in (*SMOOTH, "maximum", "minimum", "absolute", "sign") else op == "not_equal"
        if op in SMOOTH:
            return self.smooth(op, *args)
        if len(args) == 1:
            return self.compare(args[0]) * (args[0] if op == "absolute" else sympy.S.One)
        sign = 0 if args[0] == args[1] else self.compare(args[0] - args[1])
        if op in ("maximum", "minimum"):
            return args[0] if (sign > 0) == (op == "maximum") else args[1]
        return bool(BRANCHING[op](sign, 0))

    def smooth(self, op: str, *args: Any) -> Any:
        """SymPy would go on with complex numbers where NumPy gives NaN or an infinity. Follow NumPy."""
        if op == "log1p":
            return self.smooth("log", 1 + args[0])
        is_root = op == "sqrt" or (op == "power" and not args[1].is_Integer)
        if (is_root or op == "log") and self.compare(args[0]) < 0:
            return sympy.nan
        if op == "log" and args[0] == 0:
            return -sympy.oo
        if op == "divide" and args[1] == 0:
            return self.compare(args[0]) * sympy.oo
        result = SMOOTH[op](*args).xreplace({sympy.zoo: sympy.oo})
        return result.replace(sympy.Abs, lambda a: self.compare(a) * a) if is_root else result  # √(a²) comes as |a|

    def compare(self, term: Any, threshold: float = 0) -> int:
        """The sign of `term - threshold` in this case.

        The term is unwrapped first, so that 2 exp(a) - 2 > 0 and a > 0 are seen to be one question.
        """
        if term.is_number:
            return _sign(_minus(float(term), threshold))
        if threshold <= 0 and term.is_positive:
            return 1
        shift, rest = term.as_independent(*term.free_symbols, as_Add=True)
        if shift != 0:
            return self.compare(rest, _minus(threshold, float(shift))) if shift.is_finite else self.compare(shift)
        scale, rest = term.primitive() if term.is_Add else term.as_independent(*term.free_symbols, as_Add=False)
        if rest.could_extract_minus_sign():
            scale, rest = -scale, -rest
        if scale != 1:
            return self.compare(scale) * self.compare(rest, threshold / float(scale))
        if term.is_Mul and threshold == 0:
            return math.prod(self.compare(factor) for factor in term.args)
        if term.is_Pow and term.exp.is_number:
            return self.compare_power(term.base, float(term.exp), threshold)
        if term.func in RISING:
            low, high, inverse = RISING[term.func]
            if low < threshold < high:
                return self.compare(term.args[0], inverse(threshold))
            return 1 if threshold <= low else -1
        return self.choose_side(term, threshold)

    def compare_power(self, base: Any, exponent: float, threshold: float) -> int:
        base_sign = self.compare(base)
        if base_sign == 0:
            return -_sign(threshold) if exponent > 0 else 1
        sign = base_sign if exponent % 2 == 1 else 1
        if sign * threshold <= 0:
            return sign
        return sign * _sign(exponent) * self.compare(base_sign * base, abs(threshold) ** (1 / exponent))

    def choose_side(self, term: Any, threshold: float) -> int:
        """If earlier choices leave it open on which side of the threshold the term lies, that is the next choice."""
        low, high = self.bounds.get(term, (-math.inf, math.inf))
        if low == high:
            return _sign(_minus(low, threshold))
        if _minus(low, threshold) >= 0:
            return 1
        if _minus(high, threshold) <= 0:
            return -1
        if not (_is_analytic(term) and varies(term)):
            if is_zero(term - constant(threshold)):
                return 0
            if self.choose():
                self.bounds[term] = threshold, threshold
                return 0
        above = self.choose()
        self.bounds[term] = (threshold, high) if above else (low, threshold)
        return 1 if above else -1

    def choose(self) -> bool:
        if self.made == len(self.choices):
            self.choices.append(True)
        self.made += 1
        return self.choices[self.made - 1]


def cases() -> Iterator[Case]:
    """Yield every case. Evaluating one reveals the choices that lead to the next."""
    choices: list[bool] = []
    while True:
        yield Case(choices)
        while choices and not choices[-1]:
            choices.pop()
        if not choices:
            return
        choices[-1] = False


def _is_analytic(term: Any) -> bool:
    """An analytic function that is flat on some region is flat everywhere. Only a root or a log can spoil that."""
    bases = [power.base for power in term.atoms(sympy.Pow) if not power.exp.is_Integer]
    return all(inner.is_positive for inner in bases + [log.args[0] for log in term.atoms(sympy.log)])


def _minus(a: float, b: float) -> float:
    return 0 if math.isclose(a, b, rel_tol=ROUND_OFF) else a - b


def _sign(number: float) -> int:
    if number == 0:
        return 0
    return 1 if number > 0 else -1
