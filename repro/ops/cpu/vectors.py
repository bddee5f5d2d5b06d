"""`LANES` floats as one value, which the compiler keeps in registers. No bounds are checked."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

AVX_512 = "+avx512f" in (numba.config.CPU_FEATURES or get_host_cpu_features())
# Six such values, and one more, fill the registers: 32 of 16 floats with AVX-512, and 16 of 8 with AVX2.
LANES = 64 if AVX_512 else 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)


class _VectorType(numba.types.Type):
    pass


_VECTOR = _VectorType("Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of the first two arguments: an array, and a place counted in floats from its start."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_FLOATS(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))


@intrinsic
def zeros(_: Any) -> Any:
    return _VECTOR(), lambda *_: _FLOATS(None)


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    def code(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(builder.bitcast(_address(context, builder, *call), _FLOATS.as_pointer()), align=4)

    return _VECTOR(array, numba.intp), code


@intrinsic
def load_one(_: Any, array: Any, at: Any) -> Any:
    return numba.float32(array, numba.intp), lambda *call: call[1].load(_address(*call))


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return numba.none(array, numba.intp, _VECTOR), code


@intrinsic
def store_one(_: Any, array: Any, at: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments))

    return numba.none(array, numba.intp, numba.float32), code


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Into the second-level cache. Any address is allowed."""

    def code(context: Any, builder: Any, *call: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        address = builder.bitcast(_address(context, builder, *call), cgutils.voidptr_t)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])

    return numba.none(array, numba.intp), code


@intrinsic
def multiply_add(_: Any, factor: Any, vector: Any, total: Any) -> Any:
    """factor * vector + total, for one float as the factor."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        return builder.call(function, [_spread(builder, arguments[0]), *arguments[1:]])

    return _VECTOR(numba.float32, _VECTOR, _VECTOR), code


@intrinsic
def at_least(_: Any, floor: Any, vector: Any) -> Any:
    """NaN stays NaN."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floors = _spread(builder, arguments[0])
        return builder.select(builder.fcmp_ordered(">", floors, arguments[1]), floors, arguments[1])

    return _VECTOR(numba.float32, _VECTOR), code
