"""Vectors of eight doubles, for kernels whose loops are too short for the compiler to vectorise.

They take + - * / with each other and with numbers. LLVM maps them to the processor's registers, however wide.
Nothing here checks an index, and the last axis of every array must be contiguous.
"""

import operator
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
Vector = Any
#: Whether one register holds a whole vector. It changes speed alone, and no result.
WIDE = bool(binding.get_host_cpu_features().get("avx512f"))

_INT, _LONG, _DOUBLE = ir.IntType(32), ir.IntType(64), ir.DoubleType()
_DOUBLES, _LONGS = ir.VectorType(_DOUBLE, LANES), ir.VectorType(_LONG, LANES)


class _VectorType(types.Type):
    pass


_vector = _VectorType("Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


def _operation(result: Any) -> Any:
    """Make a function that kernels can call, from one that emits its code, given the arguments' values."""

    def decorate(emit: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value)
                if isinstance(kind, types.Array)
                else context.cast(builder, value, kind, types.int64)
                if isinstance(kind, types.Integer)
                else value
                for kind, value in zip(signature.args, arguments, strict=True)
            ]
            for kind, value in zip(signature.args, values, strict=True):
                if kind == types.float64[:, ::1]:  # it has `LANES` columns
                    value.strides = ir.Constant.literal_array([_LONG(8 * LANES), _LONG(8)])
            return emit(builder, *values)

        type_callable(emit)(lambda _: _typer(result, emit.__code__.co_argcount - 1))
        lower_builtin(emit, types.VarArg(types.Any))(generate)
        return emit

    return decorate


def _typer(result: Any, count: int) -> Any:
    return [lambda a: result, lambda a, b: result, lambda a, b, c: result][count - 1]


def _shuffled(builder: Any, a: Any, b: Any, places: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT, LANES)(list(places)))


def _spread(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    one = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return _shuffled(builder, one, one, [0] * LANES)


def _call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **flags)


def _row(builder: Any, array: Any, i: Any) -> Any:
    offset = builder.mul(i, builder.extract_value(array.strides, 0))
    address = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
    return builder.bitcast(address, _DOUBLES.as_pointer())


def _in_window(builder: Any, array: Any, j: Any, whole: Any, masked: Any) -> Any:
    """Emit an access to the lanes from `array[j]` on. Without AVX-512, a mask costs more than a branch."""
    left = builder.sub(builder.extract_value(array.shape, 0), j)
    address = builder.bitcast(builder.gep(array.data, [j]), _DOUBLES.as_pointer())
    result, inside = cgutils.alloca_once(builder, _DOUBLES), builder.icmp_signed(">=", left, _LONG(LANES))
    with builder.if_else(cgutils.false_bit if WIDE else inside, likely=True) as (then, otherwise):
        with then:
            builder.store(whole(address), result)
        with otherwise:
            mask = builder.icmp_signed("<", _LONGS(list(range(LANES))), _spread(builder, left))
            builder.store(masked(address, _INT(8), mask), result)
    return builder.load(result)


@_operation(_vector)
def load(builder: Any, array: Any, j: Any) -> Any:
    """Return `array[j : j + LANES]`, with zeros past its end."""

    def masked(*window: Any) -> Any:
        return _call(builder, "llvm.masked.load.v8f64.p0", _DOUBLES, *window, _DOUBLES(None))

    return _in_window(builder, array, j, lambda address: builder.load(address, align=8), masked)


@_operation(types.none)
def store(builder: Any, array: Any, j: Any, vector: Any) -> Any:
    """Set `array[j : j + LANES]`, as far as it goes."""

    def whole(address: Any) -> Any:
        builder.store(vector, address, align=8)
        return vector

    def masked(*window: Any) -> Any:
        _call(builder, "llvm.masked.store.v8f64.p0", ir.VoidType(), vector, *window)
        return vector

    _in_window(builder, array, j, whole, masked)


@_operation(_vector)
def get(builder: Any, rows: Any, i: Any) -> Any:
    """Return row `i` of an array of `LANES` columns."""
    return builder.load(_row(builder, rows, i), align=8)


@_operation(types.none)
def put(builder: Any, rows: Any, i: Any, vector: Any) -> Any:
    """Set row `i` of an array of `LANES` columns."""
    builder.store(_spread(builder, vector), _row(builder, rows, i), align=8)


@_operation(types.none)
def transpose(builder: Any, tile: Any) -> Any:
    """Transpose a square array of `LANES` rows in place, by exchanging blocks of 4, 2 and 1."""
    rows = [builder.load(_row(builder, tile, _LONG(i)), align=8) for i in range(LANES)]
    for size in (4, 2, 1):
        rows = [
            _shuffled(
                builder, rows[i & ~size], rows[i | size],
                [(j & ~size) + (i & size) + LANES * bool(j & size) for j in range(LANES)],
            )
            for i in range(LANES)
        ]  # fmt: skip
    for i, row in enumerate(rows):
        builder.store(row, _row(builder, tile, _LONG(i)), align=8)


@_operation(_vector)
def spread(builder: Any, value: Any) -> Any:
    """Return a float in every lane."""
    return _spread(builder, value)


@_operation(types.float64)
def lane(builder: Any, vector: Any, i: Any) -> Any:
    """Return one lane."""
    return builder.extract_element(vector, i)


@_operation(types.float64)
def total(builder: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""
    return _call(
        builder, "llvm.vector.reduce.fadd.v8f64", _DOUBLE, _DOUBLE(-0.0), vector, fastmath=["reassoc"]
    )


@_operation(_vector)
def where_less(builder: Any, a: Any, b: Any, value: Any) -> Any:
    """Return `value` where `a < b`, and zero elsewhere."""
    less = builder.fcmp_ordered("<", _spread(builder, a), _spread(builder, b))
    return builder.select(less, _spread(builder, value), _DOUBLES(None))


@_operation(types.Tuple([types.UniTuple(types.int64, LANES), _vector]))
def split_bits(builder: Any, vector: Any) -> Any:
    """Return the first 16 bits of each lane, and the other 48 as a fraction from 1 to 2."""
    bits = builder.bitcast(vector, _LONGS)
    first = builder.lshr(bits, _LONGS([48] * LANES))
    rest = builder.lshr(builder.shl(bits, _LONGS([16] * LANES)), _LONGS([12] * LANES))
    fraction = builder.bitcast(builder.or_(rest, _LONGS([1023 << 52] * LANES)), _DOUBLES)
    leading = cgutils.pack_array(builder, [builder.extract_element(first, _INT(i)) for i in range(LANES)])
    return cgutils.make_anonymous_struct(builder, [leading, fraction])


def _on_stack(_: Any, count: Any) -> Any:
    """Return an array of `count` rows of `LANES`, not filled, that lasts until the calling kernel returns."""
    kind = types.float64[:, ::1]

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        # Of a fixed size, it can be kept in registers.
        fixed, rows = isinstance(count, types.IntegerLiteral), arguments[0]
        if fixed:
            memory = cgutils.alloca_once(builder, ir.ArrayType(_DOUBLES, count.literal_value))
        else:
            memory = builder.alloca(_DOUBLES, rows)
        array = context.make_array(kind)(context, builder)
        data, shape = builder.bitcast(memory, _DOUBLE.as_pointer()), [rows, _LONG(LANES)]
        context.populate_array(
            array,
            data=data,
            shape=shape,
            strides=[_LONG(8 * LANES), _LONG(8)],
            itemsize=_LONG(8),
            meminfo=None,
        )
        return array._getvalue()

    return kind(count), generate


on_stack: Any = intrinsic(prefer_literal=True)(_on_stack)


def _binary(function: Any, emit: Any) -> None:
    type_callable(function)(lambda _: lambda a, b: _vector if _vector in (a, b) else None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = (
            value if kind == _vector else _spread(builder, context.cast(builder, value, kind, types.float64))
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        return emit(builder, a, b)

    for kinds in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(function, *kinds)(generate)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, "i" + _name)):
        _binary(_function, lambda builder, a, b, code=_code: getattr(builder, code)(a, b, flags=["contract"]))
for _function, _sign in ((min, "<"), (max, ">")):
    _binary(_function, lambda builder, a, b, s=_sign: builder.select(builder.fcmp_ordered(s, a, b), a, b))
