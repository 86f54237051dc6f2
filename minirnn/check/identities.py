"""Showing by algebra that a formula is zero, and writing one that isn't as simply as we can.

A formula is multiplied out and its like terms are gathered. A cell holds √2 only as a float, whose square is not
quite 2, so like terms cancel if their coefficients agree to 12 digits.
"""

import itertools
import math
from typing import Any

from minirnn.check.symbols import constant, rounded, sigma, sympy
from minirnn.check.witness import FAILURES, enclose

ROUND_OFF = 1e-12
MOST_TERMS = 14  # the search for terms that cancel tries every subset
NOT_FINITE = (sympy.nan, sympy.oo, -sympy.oo, sympy.zoo)


def is_zero_as_written(term: Any) -> bool:
    """The quick test, which treats each tanh or sigmoid as an unknown. False means only "not shown"."""
    return not term.has(*NOT_FINITE) and _gather(term.as_numer_denom()[0]) == 0


def is_zero(term: Any) -> bool:
    """The slow test, which knows how the functions are related, because it writes them all with exp."""
    if is_zero_as_written(term):
        return True
    term = term.replace(lambda part: part.is_Pow and not part.exp.is_Rational, _power_as_exp)
    return is_zero_as_written(term.rewrite([sigma, sympy.tanh, sympy.sin, sympy.cos], sympy.exp))


def _power_as_exp(power: Any) -> Any:
    """The exponent's whole part is set aside, so that a^π and a · a^(π - 1) come out alike."""
    whole = math.floor(power.exp) if power.exp.is_number else 0
    return power.base**whole * sympy.exp((power.exp - whole) * sympy.log(power.base))


def _gather(formula: Any) -> Any:
    """Multiply out, and add up the coefficients of like terms. Do the same inside every function."""
    coefficients: dict[Any, list[Any]] = {}
    for term in sympy.Add.make_args(sympy.expand(formula)):
        number, exponent, unknown = sympy.S.One, sympy.S.Zero, sympy.S.One
        for factor in sympy.Mul.make_args(term):
            if factor.is_number and factor.is_real:
                number *= factor
            elif factor.func is sympy.exp:
                exponent += factor.args[0]
            else:
                unknown *= factor.func(*map(_gather, factor.args)) if factor.args else factor
        if exponent != 0:
            unknown *= sympy.exp(_gather(exponent))
        coefficients.setdefault(unknown, []).append(number)
    return sympy.Add(*[_total(numbers) * unknown for unknown, numbers in coefficients.items()])


def _total(numbers: list[Any]) -> Any:
    """The sum as one constant, with its round-off removed, so that equal sums look alike."""
    total = sympy.Add(*numbers)
    if total.is_Rational and abs(total.p) < 10**7:
        return total
    values = [number.evalf(30) for number in numbers]
    value = sum(values)
    if abs(value) <= ROUND_OFF * max(map(abs, values)):
        return sympy.S.Zero
    if not 1e-300 < abs(value) < 1e300:  # a float can't hold it
        return total
    simple = constant(float(value))
    return simple if simple.is_Rational else constant(float(f"{float(value):.12e}"))


def simplest(term: Any, names: dict[Any, Any]) -> Any:
    """The shortest of a few ways to write `term`. `names` has the cell's own symbol for each of its values."""
    term, short_names = _with_named_sums(term, names)
    if term.has(*NOT_FINITE):
        return term.xreplace(short_names)
    term = _without_cancelling_terms(term)
    forms = [term]
    if term.has(sympy.exp):
        forms += [_exp_as_sigmoid(term), term.rewrite([sigma, sympy.tanh], sympy.exp)]
    forms = [form.xreplace(short_names) for form in forms]
    if term.has(rounded):
        forms.append(_gather(forms[0]))
    return min(map(_factorised, forms), key=sympy.count_ops)


def _with_named_sums(term: Any, names: dict[Any, Any]) -> tuple[Any, dict[Any, Any]]:
    """Write p + q as a, if the cell calls it that. Return the term, and the names of the functions written likewise."""
    functions = {value: name for value, name in names.items() if value.is_Function and value.free_symbols}
    for value, name in names.items():
        if value.is_Add and len(value.args) == 2 and all(part.is_Symbol for part in value.args):
            p, q = value.args
            if not (shorter := term.xreplace({p: name - q})).has(q):
                term, functions = shorter, {f.xreplace({p: name - q}): symbol for f, symbol in functions.items()}
    return term, functions


def _exp_as_sigmoid(term: Any) -> Any:
    odds: dict[Any, Any] = {}
    for s in term.atoms(sigma):
        odds |= {sympy.exp(s.args[0]): s / (1 - s), sympy.exp(-s.args[0]): (1 - s) / s}
    return term.xreplace(odds)


def _without_cancelling_terms(formula: Any) -> Any:
    """Drop the largest set of terms whose sum is zero. Numbers suggest the set, and algebra confirms it."""
    masked, originals = _masked(formula)
    terms = [term.xreplace(originals) for term in sympy.Add.make_args(sympy.expand(masked))]
    if len(terms) > MOST_TERMS:
        return formula
    point = {symbol: 1 / math.sqrt(k + 2.3) for k, symbol in enumerate(sorted(formula.free_symbols, key=str))}
    try:
        values = {term: float(enclose(term, point).mid) for term in terms}
    except FAILURES:
        return formula
    for size in range(len(terms), 1, -1):
        for subset in itertools.combinations(terms, size):
            numbers = [values[term] for term in subset]
            if abs(sum(numbers)) < 1e-9 * max(map(abs, numbers)) and is_zero(sympy.Add(*subset)):
                return sympy.Add(*[term for term in terms if term not in subset])
    return formula


def _factorised(term: Any) -> Any:
    """Factorise, and write f (1 - f) where SymPy would write -f (f - 1)."""
    masked, originals = _masked(term)
    number, factors = sympy.factor(masked).as_coeff_mul()
    turned = [-part if part.is_Add and part.as_coeff_Add()[0] < 0 else part for part in factors]
    sign = (-1) ** sum(new != old for new, old in zip(turned, factors, strict=True))
    return sympy.Mul(*[part.xreplace(originals) for part in turned], sign * number)


def _masked(term: Any) -> tuple[Any, dict[Any, Any]]:
    """Put a symbol in place of each function and root, so that SymPy leaves its inside alone. Give the way back too."""
    parts = term.atoms(sympy.Function) | {power for power in term.atoms(sympy.Pow) if not power.exp.is_Integer}
    masks: dict[Any, Any] = {}
    originals: dict[Any, Any] = {}
    for part in sympy.ordered(parts):
        if 1 / part in masks:  # exp(a) and exp(-a) share a symbol
            masks[part] = 1 / masks[1 / part]
        else:
            masks[part] = sympy.Dummy()
            originals[masks[part]] = part
    return term.xreplace(masks), originals
