"""Helpers for writing LLVM functions with Python's operators."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from llvmlite import ir

I1, I8, I16, I32, I64 = (ir.IntType(width) for width in (1, 8, 16, 32, 64))
F32, ADDRESS, VOID = ir.FloatType(), ir.PointerType(), ir.VoidType()


def vector_of(element: Any, lanes: int | None) -> Any:
    return element if lanes is None else ir.VectorType(element, lanes)


@lru_cache(512)
def _mask(*lanes: int) -> Any:
    """Return a shuffle's lanes as a constant. They are kept, as llvmlite is slow to write them."""
    return ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))


def _operator(
    for_integers: str, for_floats: str = "", swap: bool = False
) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        left, right = self.paired(other)[:: -1 if swap else 1]
        name = for_floats if self.element == F32 else for_integers
        return Value(self.code, getattr(self.code.builder, name)(left, right))

    return apply


def _comparison(symbol: str) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        builder = self.code.builder
        compare = builder.fcmp_ordered if self.element == F32 else builder.icmp_signed
        return Value(self.code, compare(symbol, *self.paired(other)))

    return apply


class Value:
    """An LLVM number or vector, whose Python operators emit the matching instructions.

    Beside a vector, a number is spread over its lanes. Integer division is unsigned.
    """

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw = code, raw
        self.lanes: Any = raw.type.count if isinstance(raw.type, ir.VectorType) else None
        self.element = raw.type.element if self.lanes else raw.type

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", swap=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", swap=True)
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")
    __lt__, __le__, __gt__, __ge__ = (_comparison(symbol) for symbol in ("<", "<=", ">", ">="))
    equals = _comparison("==")

    def __neg__(self) -> "Value":
        return Value(self.code, self.code.builder.fneg(self.raw))

    def paired(self, other: Any) -> tuple[Any, Any]:
        if not isinstance(other, Value):
            other = self.code.constant(other, self.element, self.lanes)
        lanes = self.lanes or other.lanes
        return self.spread(lanes).raw, other.spread(lanes).raw

    def spread(self, lanes: int | None) -> "Value":
        if self.lanes or lanes is None:
            return self
        return self.viewed_as(self.element, 1).picked([0] * lanes)

    def picked(self, lanes: Sequence[int], second: "Value | None" = None) -> "Value":
        """Return a vector of the given lanes, counted through this vector and then `second`."""
        shuffled = self.code.builder.shuffle_vector(self.raw, (second or self).raw, _mask(*lanes))
        return Value(self.code, shuffled)

    def repeated(self, lanes: int) -> "Value":
        """Return this vector repeated, or cut short, to have `lanes` lanes."""
        return self.picked([lane % self.lanes for lane in range(lanes)])

    def look_up(self, indices: "Value") -> "Value":
        """Use this vector of bytes as a table, and return the bytes that `indices` pick.

        For 16 bytes it is NEON's `tbl`. For 32 or 64 it is x86's `pshufb`, so each index picks
        among the 16 bytes of its own part.
        """
        names = {
            32: "x86.avx2.pshuf.b",
            64: "x86.avx512.pshuf.b.512",
            16: "aarch64.neon.tbl1.v16i8",
        }
        return self.code.call(f"llvm.{names[self.lanes]}", self.raw.type, self.raw, indices.raw)

    def pair_dots(self, other: "Value") -> "Value":
        """Multiply the signed halves of each word by those of `other`, and add the two products.

        It is x86's `vpmaddwd`, on 8 or 16 words. With VNNI, LLVM joins it to an addition after it.
        """
        name = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[self.lanes]
        halves = (value.viewed_as(I16, 2 * self.lanes).raw for value in (self, other))
        return self.code.call(name, self.raw.type, *halves)

    def plus_dot(self, unsigned: "Value", signed: "Value") -> "Value":
        """Add to each of 16 words the dot product of four `unsigned` and four `signed` bytes.

        It is x86's VNNI instruction `vpdpbusd`. All three vectors are 16 words of 32 bits.
        """
        name = "llvm.x86.avx512.vpdpbusd.512"
        return self.code.call(name, self.raw.type, self.raw, unsigned.raw, signed.raw)

    def pair_products(self, signed: "Value") -> "Value":
        """Multiply these unsigned bytes by `signed` ones, and add neighbours into 16-bit lanes.

        It is x86's `vpmaddubsw`, on vectors of 8 or 16 words of 32 bits.
        """
        name = {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx512.pmaddubs.w.512"}[self.lanes]
        arguments = (value.viewed_as(I8, 4 * self.lanes).raw for value in (self, signed))
        return self.code.call(name, vector_of(I16, 2 * self.lanes), *arguments)

    def pair_sums(self) -> "Value":
        """Add each pair of neighbouring lanes into one lane twice as wide, with NEON's `uaddlp`."""
        lanes, width = self.lanes // 2, 2 * self.element.width
        name = f"llvm.aarch64.neon.uaddlp.v{lanes}i{width}.v{self.lanes}i{self.element.width}"
        return self.code.call(name, vector_of(ir.IntType(width), lanes), self.raw)

    def viewed_as(self, element: Any, lanes: int | None = None) -> "Value":
        return Value(self.code, self.code.builder.bitcast(self.raw, vector_of(element, lanes)))

    def cast(self, how: str, element: Any) -> "Value":
        converted = getattr(self.code.builder, how)(self.raw, vector_of(element, self.lanes))
        return Value(self.code, converted)

    def as_number(self, element: Any) -> "Value":
        """Convert this signed integer to a float, or to another width. A narrower one wraps."""
        if self.element == element:
            return self
        if element == F32:
            return self.cast("sitofp", F32)
        return self.cast("sext" if element.width > self.element.width else "trunc", element)

    def shifted_down(self, bits: Any) -> "Value":
        """Divide this signed integer by 2^bits, rounding down. `>>` is for unsigned ones."""
        return Value(self.code, self.code.builder.ashr(*self.paired(bits)))

    def choose(self, if_true: "Value", if_false: Any) -> "Value":
        return Value(self.code, self.code.builder.select(self.raw, *if_true.paired(if_false)))

    def at_least(self, limit: Any) -> "Value":
        """Return the larger of this value and `limit`. A NaN stays NaN, as it does in torch."""
        own, other = self.paired(limit)
        return Value(self.code, self.code.builder.select((self < limit).raw, other, own))

    def at_most(self, limit: Any) -> "Value":
        own, other = self.paired(limit)
        return Value(self.code, self.code.builder.select((self > limit).raw, other, own))

    def intrinsic(self, name: str, *others: Any) -> "Value":
        """Call the intrinsic `llvm.NAME` on this value and `others`, which all share its type."""
        suffix = f"v{self.lanes}" * bool(self.lanes) + self.element.intrinsic_name
        arguments = [self.raw, *(self.paired(other)[1] for other in others)]
        return self.code.call(f"llvm.{name}.{suffix}", self.raw.type, *arguments)

    def times_plus(self, factor: Any, term: Any) -> "Value":
        if self.element != F32:
            return self * factor + term
        return self.intrinsic("fmuladd", factor, term)


def joined(parts: Sequence[Value]) -> Value:
    """Concatenate vectors into one longer vector."""
    if len(parts) == 1:
        return parts[0]
    low, high = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    wide = max(low.lanes, high.lanes)
    first, second = low.repeated(wide), high.repeated(wide)
    return first.picked([*range(low.lanes), *range(wide, wide + high.lanes)], second)


class Pointer:
    def __init__(self, code: "Code", raw: Any, element: Any) -> None:
        self.code, self.raw, self.element = code, raw, element

    def __add__(self, index: Value | int) -> "Pointer":
        step = index.raw if isinstance(index, Value) else I64(index)
        moved = self.code.builder.gep(self.raw, [step], source_etype=self.element)
        return Pointer(self.code, moved, self.element)

    def __getitem__(self, index: Value | int) -> Value:
        """Load the integer at `index`, widened to 64 bits so that it can serve as an index."""
        return (self + index).load().cast("zext" if self.element == I8 else "sext", I64)

    def to(self, element: Any) -> "Pointer":
        return Pointer(self.code, self.raw, element)

    def load(self, lanes: int | None = None) -> Value:
        kind = vector_of(self.element, lanes)
        return Value(self.code, self.code.builder.load(self.raw, align=1, typ=kind))

    def fixed(self, lanes: int | None = None) -> Value:
        """Load numbers that never change, so that the load may move out of any loop."""
        found = self.load(lanes)
        if (lanes or 1).bit_count() == 1:  # LLVM would keep any other vector as single numbers.
            found.raw.set_metadata("invariant.load", self.code.module.add_metadata([]))
        return found

    def store(self, value: Value) -> None:
        self.code.builder.store(value.raw, self.raw, align=1)


class Variable:
    """A mutable local variable of an LLVM function, which the optimiser keeps in a register."""

    def __init__(self, first: Value) -> None:
        self._place = first.code.scratch(first.raw.type, 1)
        self.value = first

    @property
    def value(self) -> Value:
        return self._place.load()

    @value.setter
    def value(self, value: Value) -> None:
        self._place.store(value)


class Code:
    """A writer of one LLVM function's body, with helpers for constants, calls and loops."""

    def __init__(self, builder: Any) -> None:
        self.builder, self.module, self.function = builder, builder.module, builder.function
        self.arguments = [Value(self, argument) for argument in self.function.args]

    @classmethod
    def define(cls, module: Any, name: str, *arguments: Any) -> "Code":
        """Add a function that returns nothing to `module`, and return the writer of its body."""
        function = ir.Function(module, ir.FunctionType(VOID, arguments), name)
        function.attributes.add("nounwind")
        entry, body = function.append_basic_block(), function.append_basic_block()
        ir.IRBuilder(entry).branch(body)
        return cls(ir.IRBuilder(body))

    def constant(self, number: float, element: Any = I64, lanes: int | None = None) -> Value:
        single = element(float(number) if element == F32 else number)
        return Value(self, single).spread(lanes)

    def scratch(self, element: Any, count: int) -> Pointer:
        with self.builder.goto_entry_block():
            place = self.builder.alloca(element, count if count > 1 else None)
        place.type, place.align = ADDRESS, 64
        return Pointer(self, place, element)

    def table(self, name: str, content: bytes) -> Pointer:
        """Return a pointer to constant bytes, which the module stores only once under `name`."""
        if name not in self.module.globals:
            kind = ir.ArrayType(I8, len(content))
            held = ir.GlobalVariable(self.module, kind, name)
            held.linkage, held.global_constant, held.align = "internal", True, 64
            held.initializer = kind(bytearray(content))
        return Pointer(self, self.module.globals[name], I8)

    def call(self, name: str, result: Any, *arguments: Any) -> Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, kind, name)
        return Value(self, self.builder.call(function, arguments))

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, end = (self.function.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().raw, body, end)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(end)

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        index = Variable(start if isinstance(start, Value) else self.constant(start))
        with self.repeat(lambda: index.value < stop):
            yield index.value
            index.value += step

    def when(self, condition: Value) -> Any:
        return self.builder.if_then(condition.raw)

    def sweep(self, size: int, lanes: int, visit: Callable[[Value, int], None]) -> None:
        """Emit `visit(start, lanes)` over `range(size)`: a loop of whole vectors, then the rest."""
        whole = size - size % lanes
        if whole:
            with self.loop(0, whole, lanes) as start:
                visit(start, lanes)
        if whole < size:
            visit(self.constant(whole), size - whole)
