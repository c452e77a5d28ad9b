"""A vector of float32 lanes for Numba, which LLVM keeps in the SIMD registers of any processor.

Numba itself vectorises only innermost loops, so it cannot hold a block of a matrix product in
registers. Vectors add, multiply and divide with each other and with numbers. No index is checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_jitable, register_model

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8  # of one register
_INT, _FLOAT = ir.IntType(32), ir.FloatType()


@register_jitable
def padded(count: int) -> int:
    """Rounded up to whole registers."""
    return -(-count // LANES) * LANES


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.starts = range(0, lanes, LANES)
        self.registers = [ir.VectorType(_FLOAT, min(LANES, lanes - at)) for at in self.starts]
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.LiteralStructType(vector.registers))


def _shuffled(builder: Any, a: Any, b: Any, places: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT, len(places))(list(places)))


def _registers(context: Any, builder: Any, value: Any, kind: Any, like: Vector) -> list[Any]:
    """A number fills every lane."""
    if isinstance(kind, Vector):
        return cgutils.unpack_tuple(builder, value, len(like.registers))
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(like.registers[0](ir.Undefined), number, _INT(0))
    return [_shuffled(builder, first, first, [0] * each.count) for each in like.registers]


def _by_register(operation: Callable[..., Any], *kinds: Any) -> Any:
    """An intrinsic's signature and code, from `operation(builder, *registers)`."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = zip(values, signature.args, strict=True)
        parts = zip(*(_registers(context, builder, *each, vector) for each in given), strict=True)
        return cgutils.make_anonymous_struct(builder, [operation(builder, *own) for own in parts])

    return vector(*kinds), code


def _define(operation: Callable[..., Any], instruction: Callable[..., Any]) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return _by_register(lambda *given: instruction(*given, flags=["contract"]), a, b)

    @overload(operation, strict=False, jit_options={"forceinline": True})
    def choose(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if Vector in (type(a), type(b)) else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)


@intrinsic(prefer_literal=True)
def zeros(typing: Any, lanes: Any) -> Any:
    """`lanes` is a constant."""
    vector = Vector(lanes.literal_value)
    return vector(lanes), lambda context, *_: context.get_value_type(vector)(None)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """From the arguments (array, index, ...)."""
    kind, index_kinds = signature.args[:2]
    pairs = zip(cgutils.unpack_tuple(builder, values[1]), index_kinds, strict=True)
    index = [context.cast(builder, value, own, types.intp) for value, own in pairs]
    array = context.make_array(kind)(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, kind, array, index)


def _addresses(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """One for each register, from the arguments (array, index, vector)."""
    first, vector = _address(context, builder, signature, values), signature.args[2]
    places = zip(vector.starts, vector.registers, strict=True)
    return [builder.bitcast(builder.gep(first, [_INT(at)]), r.as_pointer()) for at, r in places]


@intrinsic
def item(typing: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without the test for a negative index."""
    return array.dtype(array, index), lambda *given: given[1].load(_address(*given))


@intrinsic
def load(typing: Any, array: Any, index: Any, like: Any) -> Any:
    """The values from `array[index]` on, in a vector as wide as `like`."""

    def code(context: Any, builder: Any, *call: Any) -> Any:
        parts = [builder.load(each, align=4) for each in _addresses(context, builder, *call)]
        return cgutils.make_anonymous_struct(builder, parts)

    return like(array, index, like), code


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for place, address in enumerate(_addresses(context, builder, signature, values)):
            builder.store(builder.extract_value(values[2], place), address, align=4)
        return context.get_dummy_value()

    return types.none(array, index, vector), code


@intrinsic
def add_multiples(typing: Any, array: Any, index: Any, a: Any, u: Any, b: Any, v: Any) -> Any:
    """(a + u x, b + v x) for x = `load(array, index, a)`, which then takes a single register."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = zip(values[2:], signature.args[2:], strict=True)
        parts, sums = [_registers(context, builder, *each, a) for each in given], []
        for place, address in enumerate(_addresses(context, builder, signature, values)):
            x = builder.load(address, align=4)
            for total, factor in (parts[:2], parts[2:]):
                product = builder.fmul(factor[place], x, flags=["contract"])
                sums.append(builder.fadd(total[place], product, flags=["contract"]))
        pair = [cgutils.make_anonymous_struct(builder, sums[at::2]) for at in (0, 1)]
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(a, 2)(array, index, a, u, b, v), code


@intrinsic
def where_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a < b, which never holds for NaN."""

    def select(builder: Any, a: Any, b: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), *choices)

    return _by_register(select, a, b, then, otherwise)


@intrinsic
def power_of_two(typing: Any, exponents: Any) -> Any:
    """For whole exponents from -126 to 127. The one below gives 0, and the one above infinity."""

    def power(builder: Any, exponents: Any) -> Any:
        floats, integers = exponents.type, ir.VectorType(_INT, exponents.type.count)
        biased = builder.fadd(exponents, floats(2.0**23 + 127))  # now in the lowest bits
        return builder.bitcast(builder.shl(builder.bitcast(biased, integers), integers(23)), floats)

    return _by_register(power, exponents)


@intrinsic
def pair_sums(typing: Any, a: Any, b: Any) -> Any:
    """(a₀ + a₁, a₂ + a₃, ..., b₀ + b₁, b₂ + b₃, ...), for vectors of `LANES`."""

    def add(builder: Any, a: Any, b: Any) -> Any:
        return builder.fadd(*(_shuffled(builder, a, b, range(at, 2 * LANES, 2)) for at in (0, 1)))

    return _by_register(add, a, b)


@intrinsic
def lane(typing: Any, vector: Any, place: Any) -> Any:
    """For a vector of `LANES`."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(builder.extract_value(values[0], 0), values[1])

    return types.float32(vector, place), code
