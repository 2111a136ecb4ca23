"""LLVM vector operations, for writing Numba intrinsics."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

I1, I8, I32, I64 = (ir.IntType(width) for width in (1, 8, 32, 64))
F32 = ir.FloatType()


def data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def address(builder: Any, pointer: Any, index: Any, pointee: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), pointee.as_pointer())


def load(builder: Any, pointer: Any, index: Any, kind: Any) -> Any:
    return builder.load(address(builder, pointer, index, kind), align=1, typ=kind)


def store(builder: Any, value: Any, pointer: Any, index: Any) -> None:
    builder.store(value, address(builder, pointer, index, value.type), align=1)


def constant(element: Any, values: Sequence[float]) -> Any:
    return ir.Constant(ir.VectorType(element, len(values)), list(values))


def permute(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, constant(I32, lanes))


def join(builder: Any, low: Any, high: Any) -> Any:
    return builder.shuffle_vector(low, high, constant(I32, range(2 * low.type.count)))


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
    return permute(builder, builder.insert_element(single, scalar, I32(0)), [0] * lanes)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def zeroed_variable(builder: Any, kind: Any) -> Any:
    return cgutils.alloca_once_value(builder, ir.Constant(kind, None))


def accumulate(builder: Any, variable: Any, value: Any) -> None:
    builder.store(builder.add(builder.load(variable), value), variable)
