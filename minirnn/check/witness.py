"""Finding numbers at which two formulas differ.

The arithmetic is on intervals that are sure to hold the true value, so round-off can't pass for a difference.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from minirnn.check.symbols import rounded, sigma, sympy
from minirnn.extras import require

iv = require("mpmath", "notebooks", "mr.prove").iv

Bounds = dict[Any, tuple[float, float]]  # the open interval that each compared term lies in; equal ends for a tie
Point = dict[Any, float]
DOUBT = 2e-7  # a rounded constant may have come through float32, and so be off by this share of itself
FAILURES = (ArithmeticError, ValueError)  # a formula has no value, or too large a one, at this point


def find_witness(given: Any, derivative: Any, bounds: Bounds) -> dict[str, float] | None:
    """Look within `bounds` for a point where the derivative exists, and `given` is surely something else."""
    variables = set().union(*[term.free_symbols for term in (given, derivative, *bounds)])
    for point in _points(variables, bounds):
        try:
            if not all(_inside(enclose(term, point), low, high) for term, (low, high) in bounds.items()):
                continue
            true_value = enclose(derivative, point)
            if given is sympy.nan or _differ(enclose(given, point), true_value):
                return {variable.name: number for variable, number in point.items()}
        except FAILURES:
            continue
    return None


def varies(term: Any) -> bool:
    """Does the term surely take more than one value?"""
    values = []
    for point in _points(term.free_symbols, {}):
        try:
            values.append(enclose(term, point))
        except FAILURES:
            continue
        if _differ(values[0], values[-1]):
            return True
    return False


def enclose(term: Any, point: Point) -> Any:
    """An interval that holds the term's value at `point`."""

    def exp(x: Any) -> Any:
        if abs(x).b > 1e6:
            raise OverflowError
        return iv.exp(x)

    functions = {
        sympy.Add: lambda *terms: sum(terms),
        sympy.Mul: lambda *factors: math.prod(factors),
        sympy.Pow: lambda base, exponent: exp(exponent * iv.log(base)),
        sympy.tanh: lambda x: 1 - 2 / (1 + exp(2 * x)),
        sigma: lambda x: 1 / (1 + exp(-x)),
        rounded: lambda x: x * iv.mpf([1 - DOUBT, 1 + DOUBT]),
        sympy.exp: exp, sympy.log: iv.log, sympy.sin: iv.sin, sympy.cos: iv.cos,
    }  # fmt: skip

    @functools.cache
    def value(part: Any) -> Any:
        if part.is_Symbol:
            return iv.mpf(point[part])
        if part.is_Rational:
            return iv.mpf(part.p) / part.q
        if part is sympy.E:
            return iv.exp(1)
        if part.is_Pow and part.exp.is_Integer:
            return value(part.base) ** int(part.exp)
        if part.func not in functions:
            raise ValueError(f"{part.func} has no interval")
        return functions[part.func](*map(value, part.args))

    return value(term)


def _differ(a: Any, b: Any) -> bool:
    return bool(abs(a - b).a > 1e-9 * (abs(a) + abs(b)).b)


def _inside(value: Any, low: float, high: float) -> bool:
    """Keep clear of the ends, because two thresholds that are meant to be one can differ by round-off."""
    margin = DOUBT * (1 + abs(value).b)
    return bool(value.a - margin > low and value.b + margin < high)


def _points(variables: set[Any], bounds: Bounds) -> Iterator[Point]:
    """Random points of several sizes. A bound that is narrow or far away would be missed, so steer towards it."""
    rng, ordered = np.random.default_rng(0), sorted(variables, key=str)
    slopes = {term: [(v, float(term.diff(v))) for v in ordered if _is_linear(term, v)] for term in bounds}
    for scale in (1, 5, 0.1, 50):
        for _ in range(25):
            point = {variable: float(f"{scale * rng.standard_normal():.3g}") for variable in ordered}
            for term, (low, high) in bounds.items():
                try:
                    now = float(enclose(term, point).mid)
                except FAILURES:
                    continue
                if slopes[term] and math.isfinite(now) and not low < now < high:
                    variable, slope = slopes[term][rng.integers(len(slopes[term]))]
                    depth = rng.uniform(0.1, 0.9) * min(high - low, scale * (1 + abs(now)))
                    target = low + depth if now <= low else high - depth
                    point[variable] = float(f"{point[variable] + (target - now) / slope:.7g}")
            yield point


def _is_linear(term: Any, variable: Any) -> bool:
    slope = term.diff(variable)
    return bool(slope.is_number and slope.is_finite and slope != 0)
