"""A value that computes nothing, and notes what was done to it. `a * b` just remembers "multiply", a and b."""

from __future__ import annotations

import numbers
from collections.abc import Container, Iterable
from typing import Any

import numpy as np

ARITHMETIC = {
    "add", "subtract", "multiply", "divide", "power", "negative", "maximum", "minimum", "absolute", "sign", "sqrt",
    "exp", "log", "log1p", "sin", "cos", "tanh", "sigmoid",
}  # fmt: skip
COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
LOGIC = {
    "bitwise_and": "and", "logical_and": "and", "bitwise_or": "or", "logical_or": "or", "invert": "not",
    "logical_not": "not",
}  # fmt: skip


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """One entry of a (B, H) array: an "input", a "constant", or a NumPy function `op` of other Values."""

    def __init__(
        self,
        op: str,
        *args: Value,
        name: str | None = None,
        number: float = 0.0,
        boolean: bool = False,
        float_type: np.dtype[Any] | None = None,
    ) -> None:
        self.op, self.args, self.name, self.number, self.boolean = op, args, name, number, boolean
        self.float_type = float_type  # of an input, a NumPy constant or a conversion; the others' follows from these

    __hash__ = object.__hash__  # `==` builds a comparison, so Values live in dicts and sets, never in `in list` tests

    def sigmoid(self) -> Value:
        return apply("sigmoid", self)

    def clip(self, low: Any = None, high: Any = None) -> Value:
        raised = self if low is None else apply("maximum", self, low)
        return raised if high is None else apply("minimum", raised, high)

    def astype(self, dtype: Any) -> Value:
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return as_condition(self)
        if dtype.kind != "f":
            raise TypeError(f"it converts a value to {dtype}")
        inputs = [value for value in topological_order([self]) if value.op == "input"]
        precisions = {value.float_type for value in inputs if value.float_type is not None}
        if not precisions or (dtype in precisions and dtype == self.dtype):  # a proof has exact numbers
            return as_number(self)
        if dtype not in precisions and not self.boolean:  # 0 and 1 are the same in every precision
            raise TypeError(f"it converts a value to {dtype}, and a kernel computes in {precisions.pop()} throughout")
        return Value("multiply", as_number(self), as_value(1), float_type=dtype)

    def copy(self) -> Value:
        return self

    @property
    def dtype(self) -> np.dtype[Any]:
        """What NumPy would give the array that this value stands for."""
        if self.boolean:
            return np.dtype(bool)
        return np.result_type(1.0, *_float_types(self))

    def __bool__(self) -> bool:
        raise TypeError("it uses a value in an `if`, `and`, `or`, `max` or `min`; choose with np.where or np.maximum")

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("it turns a value into an array")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Value:
        if kwargs.get("out") is not None:
            raise TypeError("it changes a value in place; write `a = a + b`, not `a += b`")
        if method != "__call__" or kwargs:
            raise TypeError(f"it calls np.{ufunc.__name__} in a way that is not plain and elementwise")
        return apply(ufunc.__name__, *args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Value:
        if function is np.where and len(args) == 3:
            condition, a, b = as_condition(args[0]), as_value(args[1]), as_value(args[2])
            if a.boolean and b.boolean:
                return Value("where", condition, a, b, boolean=True)
            return Value("where", condition, as_number(a), as_number(b))
        if function is np.clip:
            bounds = [*args[1:], *[kwargs.get(f"a_{end}", kwargs.get(end)) for end in ("min", "max")[len(args) - 1 :]]]
            return as_value(args[0]).clip(*bounds)
        if function in (np.zeros_like, np.ones_like):
            return as_value(float(function is np.ones_like))
        raise TypeError(f"it calls np.{function.__name__}")


def apply(op: str, *args: Any) -> Value:
    """Note the NumPy function `op` of `args`."""
    values = [as_value(arg) for arg in args]
    x, last = values[0], values[-1]
    if op in ("add", "multiply") and x.boolean and last.boolean:  # NumPy's True + True is True
        op = "logical_or" if op == "add" else "logical_and"
    if op == "square" or (op == "power" and last.op == "constant" and last.number == 2):
        return apply("multiply", x, x)
    if op == "power" and last.op == "constant" and last.number == 0.5:
        return apply("sqrt", x)
    if op == "reciprocal":
        return apply("divide", 1, x)
    if op == "positive":
        return x
    if op in LOGIC:
        return Value(LOGIC[op], *map(as_condition, values), boolean=True)
    if op in ARITHMETIC | COMPARISONS:
        return Value(op, *map(as_number, values), boolean=op in COMPARISONS)
    raise TypeError(f"it calls np.{op}")


def as_value(x: Any) -> Value:
    if isinstance(x, Value):
        return x
    if isinstance(x, numbers.Real | np.bool_) or (isinstance(x, np.ndarray) and x.ndim == 0):
        is_float = isinstance(x, np.generic | np.ndarray) and x.dtype.kind == "f"
        return Value("constant", number=float(x), float_type=np.asarray(x).dtype if is_float else None)
    raise TypeError(f"it uses a constant of type {type(x).__name__}; make it a number, or one of the cell's `vectors`")


def as_number(x: Any) -> Value:
    value = as_value(x)
    return Value("where", value, as_value(1), as_value(0)) if value.boolean else value


def as_condition(x: Any) -> Value:
    value = as_value(x)
    return value if value.boolean else apply("not_equal", value, 0)


def _float_types(result: Value) -> list[np.dtype[Any]]:
    """The precisions that meet in `result`. What lies before a conversion or a comparison doesn't count."""
    ends = {value for value in topological_order([result]) if value.boolean or value.float_type is not None}
    return [value.float_type for value in topological_order([result], ends) if value.float_type is not None]


def topological_order(results: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """Return `results` and all that they are made from, each after its arguments. Stop at the `known` values."""
    found: dict[Value, None] = {}

    def visit(value: Value) -> None:
        if value not in found:
            for arg in () if value in known else value.args:
                visit(arg)
            found[value] = None

    for result in results:
        visit(result)
    return list(found)
