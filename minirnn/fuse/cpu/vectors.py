"""Writing LLVM code with Python's operators: `a * b` on two Vectors adds one instruction to the function being built.

A Vector is several numbers that are worked on at once. LLVM fits them to whatever registers the processor has.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

INDEX = ir.IntType(64)
REALS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
CONTRACT = ["contract"]  # a * b + c may be one instruction. Nothing else is reordered.


def index(number: Any) -> Any:
    return INDEX(number) if isinstance(number, int) else number


class Code:
    """One function that is being written. Its arguments are all whole numbers, or addresses held as such."""

    def __init__(self, module: Any, name: str, arguments: int, dtype: str) -> None:
        self.function = ir.Function(module, ir.FunctionType(ir.VoidType(), [INDEX] * arguments), name)
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.dtype, self.real = dtype, REALS[dtype]

    def loop(self, start: Any, stop: Any, stride: int, body: Callable[..., Any], carried: Sequence[Any] = ()) -> Any:
        """`for i in range(start, stop, stride): carried = body(i, *carried)`. Returns the last `carried`."""
        builder, before = self.builder, self.builder.block
        test, inside, after = (self.function.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        i, *values = variables = [builder.phi(value.type) for value in (index(start), *carried)]
        builder.cbranch(builder.icmp_signed("<" if stride > 0 else ">", i, index(stop)), inside, after)

        builder.position_at_end(inside)
        results = body(i, *values) or ()
        following = [builder.add(i, index(stride)), *results]
        for variable, first, later in zip(variables, (index(start), *carried), following, strict=True):
            variable.add_incoming(first, before)
            variable.add_incoming(later, builder.block)
        builder.branch(test)
        builder.position_at_end(after)
        return values

    def along_row(self, width: Any, lanes: int, body: Callable[..., Any]) -> None:
        """Call `body(j, lanes)` for each whole vector in a row, then for narrower ones, and last for single numbers."""
        start = index(0)
        for count in sorted({lanes, max(lanes // 4, 1), 1}, reverse=True):
            stop = self.builder.and_(width, index(-count))
            self.loop(start, stop, count, functools.partial(body, lanes=count))
            start = stop

    def add(self, a: Any, b: Any) -> Any:
        return self.builder.add(index(a), index(b))

    def times(self, a: Any, b: Any) -> Any:
        return self.builder.mul(index(a), index(b))

    def whole_number(self, address: Any, position: Any) -> Any:
        """Read from an array of int64."""
        return self.builder.load(
            self.builder.gep(self.builder.inttoptr(address, INDEX.as_pointer()), [index(position)])
        )

    def pointer(self, address: Any) -> Any:
        return self.builder.inttoptr(address, self.real.as_pointer())

    def moved(self, pointer: Any, entries: Any) -> Any:
        return self.builder.gep(pointer, [index(entries)])

    def load(self, pointer: Any, lanes: int) -> Vector:
        kind = ir.VectorType(self.real, lanes)
        return Vector(self, self.builder.load(self.builder.bitcast(pointer, kind.as_pointer()), align=4))

    def store(self, pointer: Any, vector: Vector) -> None:
        self.builder.store(vector.value, self.builder.bitcast(pointer, vector.value.type.as_pointer()), align=4)

    def constant(self, number: float, lanes: int) -> Vector:
        return Vector(self, ir.VectorType(self.real, lanes)([self.real(number)] * lanes))

    def declared(self, name: str, kind: Any, arguments: int) -> Any:
        module = self.function.module
        return module.globals.get(name) or ir.Function(module, ir.FunctionType(kind, [kind] * arguments), name)


class Vector:
    def __init__(self, code: Code, value: Any) -> None:
        self.code, self.value, self.lanes = code, value, value.type.count

    def like(self, other: Vector | float) -> Any:
        return (other if isinstance(other, Vector) else self.code.constant(other, self.lanes)).value

    def operation(self, name: str, a: Vector | float, b: Vector | float) -> Vector:
        return Vector(self.code, getattr(self.code.builder, name)(self.like(a), self.like(b), flags=CONTRACT))

    def __add__(self, other: Vector | float) -> Vector:
        return self.operation("fadd", self, other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self.operation("fsub", self, other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self.operation("fmul", self, other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self.operation("fdiv", self, other)

    def __rtruediv__(self, other: float) -> Vector:
        return self.operation("fdiv", other, self)

    def __neg__(self) -> Vector:
        return self.operation("fsub", -0.0, self)

    __radd__, __rmul__ = __add__, __mul__

    def compare(self, sign: str, other: Vector | float) -> Vector:
        """As in NumPy, a NaN makes every comparison false but `!=`."""
        builder = self.code.builder
        compare = builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered
        return Vector(self.code, compare(sign, self.value, self.like(other)))

    def choose(self, a: Vector | float, b: Vector | float) -> Vector:
        """np.where(self, a, b)."""
        return Vector(self.code, self.code.builder.select(self.value, self.like(a), self.like(b)))

    def lane(self, k: int) -> Vector:
        return self.shuffled([k])

    def repeated(self, lanes: int) -> Vector:
        return self.shuffled([0] * lanes)

    def shuffled(self, order: list[int]) -> Vector:
        positions = ir.VectorType(ir.IntType(32), len(order))([ir.IntType(32)(k) for k in order])
        return Vector(self.code, self.code.builder.shuffle_vector(self.value, self.value, positions))

    def built_in(self, name: str, *others: Vector) -> Vector:
        """One of the functions that LLVM knows for vectors."""
        suffix = f"v{self.lanes}f{32 if self.code.dtype == 'float32' else 64}"
        function = self.code.declared(f"llvm.{name}.{suffix}", self.value.type, 1 + len(others))
        return Vector(self.code, self.code.builder.call(function, [x.value for x in (self, *others)]))

    def from_library(self, name: str) -> Vector:
        """One of the C library's functions, which takes a number at a time."""
        code, result = self.code, self.value
        function = code.declared(f"{name}f" if code.dtype == "float32" else name, code.real, 1)
        for k in map(index, range(self.lanes)):
            number = code.builder.call(function, [code.builder.extract_element(self.value, k)])
            result = code.builder.insert_element(result, number, k)
        return Vector(code, result)
