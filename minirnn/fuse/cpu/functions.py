"""NumPy's elementwise functions, for Vectors.

The C library's tanh and exp take one number at a time. So float32 gets its own, made of multiplications and
additions. float64 is for checking, and keeps the C library's.
"""

import functools
import operator
from collections.abc import Callable

from llvmlite import ir

from minirnn.fuse.cpu.vectors import Vector


def exp_parts(a: Vector) -> tuple[Vector, Vector]:
    """Write exp(a) as 2ⁿ (1 + m), for a from -87 to 89. With r = a - n ln 2 small, m = exp(r) - 1 is a short series."""
    shifted = a * 1.442695041 + 12582912.0  # at this size a float32 has no fraction, so its low bits are n
    n = shifted - 12582912.0
    r = a - n * 0.693359375 + n * 2.12194440e-4  # ln 2 in two parts, so that r keeps its last digits
    m = 1 / 24 + r * (1 / 120 + r * (1 / 720))
    m = r + r * r * (1 / 2 + r * (1 / 6 + r * m))

    builder, bits = a.code.builder, ir.VectorType(ir.IntType(32), a.lanes)
    exponent = builder.add(builder.bitcast(shifted.value, bits), bits([127] * a.lanes))
    two_to_n = builder.bitcast(builder.shl(exponent, bits([23] * a.lanes)), a.value.type)  # n, as a float's exponent
    return Vector(a.code, two_to_n), m


def within(a: Vector, low: float, high: float) -> Vector:
    a = a.compare("<", low).choose(low, a)  # NaN fails both tests, and stays
    return a.compare(">", high).choose(high, a)


def sigmoid(a: Vector) -> Vector:
    if a.code.dtype == "float64":
        return 1 / (1 + (-a).built_in("exp"))
    two_to_n, m = exp_parts(within(-a, -87, 89))  # at 89 the exponential is infinite, and the result exactly 0
    return 1 / (1 + two_to_n * (1 + m))


def tanh(a: Vector) -> Vector:
    if a.code.dtype == "float64":
        return a.from_library("tanh")
    two_to_n, m = exp_parts(within(a + a, -20, 20))
    e = two_to_n * m + (two_to_n - 1)  # exp(2a) - 1, with no cancellation near 0
    return e / (e + 2)


def logic(name: str, *conditions: Vector) -> Vector:
    code = conditions[0].code
    return Vector(code, getattr(code.builder, name)(*[condition.value for condition in conditions]))


def extreme(sign: str, a: Vector, b: Vector) -> Vector:
    return logic("or_", a.compare(sign, b), a.compare("!=", a)).choose(a, b)  # a NaN on either side wins


def comparison(sign: str) -> Callable[..., Vector]:
    return lambda a, b: a.compare(sign, b)


def built_in(name: str) -> Callable[..., Vector]:
    return lambda a, *others: a.built_in(name, *others)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "where": Vector.choose,
    "maximum": functools.partial(extreme, ">"),
    "minimum": functools.partial(extreme, "<"),
    "sign": lambda a: a.compare(">", 0).choose(1, a.compare("<", 0).choose(-1, a)),
    "log1p": lambda a: a.from_library("log1p"),
    "power": built_in("pow"),
    "absolute": built_in("fabs"),
    **{name: built_in(name) for name in ("sqrt", "exp", "log", "sin", "cos")},
    **{name: functools.partial(logic, f"{name}_") for name in ("and", "or", "not")},
    "less": comparison("<"),
    "less_equal": comparison("<="),
    "greater": comparison(">"),
    "greater_equal": comparison(">="),
    "equal": comparison("=="),
    "not_equal": comparison("!="),
}
