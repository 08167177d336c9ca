"""A Numba type for one row of `WIDTH` float32 numbers, held in vector registers.

Numba keeps a small array in memory, and a loop that adds into one waits on every store. LLVM
splits this type into whatever registers the processor has.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from kinhash.kernels.arrays import WIDTH

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INDEX = ir.IntType(32)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("vector")


_LANES = _Lanes()


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


register_model(_Lanes)(_LanesModel)


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row])


def _is_matrix(kind: Any) -> bool:
    return bool(kind.dtype == types.float32 and kind.ndim == 2 and kind.layout == "C")


def _load(_: Any, matrix: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, matrix, *values), align=4)

    return (_LANES(matrix, types.intp), emit) if _is_matrix(matrix) else None


def _store(_: Any, matrix: Any, row: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, matrix, *values[:2]), align=4)

    return (types.void(matrix, types.intp, vector), emit) if _is_matrix(matrix) else None


def _prefetch(_: Any, matrix: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = builder.bitcast(_address(context, builder, matrix, *values), cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        fetch = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        for line in range(0, 4 * WIDTH, 64):  # to read, into every level of cache, as data
            builder.call(fetch, [builder.gep(start, [_INDEX(line)]), *map(_INDEX, (0, 3, 1))])

    return (types.void(matrix, types.intp), emit) if _is_matrix(matrix) else None


def _fill(_: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))

    return _LANES(types.float32), emit


def _total(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shape = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        name = f"llvm.vector.reduce.fadd.v{WIDTH}f32"
        add = cgutils.get_or_insert_function(builder.module, shape, name)
        return builder.call(add, [ir.FloatType()(-0.0), values[0]], fastmath=("reassoc",))

    return types.float32(vector), emit


def _lowest_bit(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return word(word), emit


lowest_bit: Any = intrinsic(_lowest_bit)  # lowest_bit(word): its place, in a word that is not 0
load: Any = intrinsic(_load)  # load(matrix, row)
store: Any = intrinsic(_store)  # store(matrix, row, vector)
prefetch: Any = intrinsic(_prefetch)  # prefetch(matrix, row)
fill: Any = intrinsic(_fill)  # fill(number)
total: Any = intrinsic(_total)  # total(vector)


def _define(operation: Any, instruction: str) -> None:
    def typed(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=("contract",))

        return _LANES(left, right), emit

    apply = intrinsic(typed)

    def compiled(left: Any, right: Any) -> Any:
        return apply(left, right)

    def choose(left: Any, right: Any) -> Any:
        return compiled if left == right == _LANES else None

    overload(operation)(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
