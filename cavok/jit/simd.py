"""A 16-lane SIMD vector type for numba kernels.

numba vectorizes only long, simple loops, and a flock, a minibatch or a sector's traffic has a few dozen elements.
A `SimdVector` is held in vector registers, and LLVM lowers it to the instructions that the processor has. It supports
`+ - * /` and comparisons, and a scalar operand is broadcast. A comparison returns a `Mask`, which supports `&` and
`|`. Vectors are float32, unless they come from `broadcast_f64` or from a float64 array. The two precisions cannot be
mixed. Except for `round_up_to_width`, the functions in this module can only be called from compiled code.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from cavok.jit.decorators import jit_inline

WIDTH = 16
"""The number of lanes."""
TAG_MASK = 2**17 - 1
"""The mantissa bits that `embed_tag` overwrites."""

type SimdVector = Any
type Mask = Any
type _Emitter = Callable[..., Any]
"""A function `(builder, *llvm_values)` that emits LLVM instructions and returns the resulting value."""

_LLVM_INT32 = ir.IntType(32)
_LLVM_BITMASK = ir.IntType(WIDTH)
_LLVM_FLOAT32_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_LLVM_INT32_VECTOR = ir.VectorType(_LLVM_INT32, WIDTH)
_LLVM_INT64_VECTOR = ir.VectorType(ir.IntType(64), WIDTH)
_FAST_MATH_FLAGS = ("contract",)
"""A multiplication and an addition may be fused into one instruction. Operations are never reordered."""


class _VectorType(types.Type):
    """The numba type of a vector with `WIDTH` elements of `element_type`."""

    def __init__(self, element_type: Any) -> None:
        self.element_type = element_type
        super().__init__(f"SimdVector({element_type})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        llvm_type = ir.VectorType(manager[vector_type.element_type].get_value_type(), WIDTH)
        super().__init__(manager, vector_type, llvm_type)


_FLOAT32_VECTOR = _VectorType(types.float32)
_FLOAT64_VECTOR = _VectorType(types.float64)
_MASK_VECTOR = _VectorType(types.boolean)
_SAME_PRECISION = None
"""As a return type: a vector with the precision of the arguments."""


def round_up_to_width(count: int) -> int:
    """Return the smallest multiple of `WIDTH` that is at least `count`, for padding an array.

    Args:
        count: The number of elements.
    """
    return -(-count // WIDTH) * WIDTH


def _emit_broadcast(context: Any, builder: Any, vector_type: _VectorType, value_type: Any, value: Any) -> Any:
    """Convert a scalar `value` to `vector_type`. A vector is returned unchanged."""
    if isinstance(value_type, _VectorType):
        return value
    zero_vector = context.get_value_type(vector_type)(None)
    element = context.cast(builder, value, value_type, vector_type.element_type)
    vector = builder.insert_element(zero_vector, element, _LLVM_INT32(0))
    return builder.shuffle_vector(vector, vector, _LLVM_INT32_VECTOR([0] * WIDTH))


def _register_operation(function: Any, return_type: Any, argument_count: int, emit: _Emitter) -> None:
    """Make numba compile calls of `function` as `emit(builder, *vectors)`, with scalar arguments broadcast."""
    # An operator is overloaded only if an operand is a vector. This module's functions also accept scalars alone.
    is_intrinsic = function.__module__ == __name__

    def infer_vector_type(*argument_types: Any) -> _VectorType:
        return _FLOAT64_VECTOR if _FLOAT64_VECTOR in (return_type, *argument_types) else _FLOAT32_VECTOR

    def infer_return_type(*argument_types: Any) -> Any:
        """Return None if the operation does not apply to these types."""
        if not is_intrinsic and not any(isinstance(argument_type, _VectorType) for argument_type in argument_types):
            return None
        requires_float32 = _FLOAT32_VECTOR in argument_types or return_type in (_FLOAT32_VECTOR, types.float32)
        if requires_float32 and _FLOAT64_VECTOR in argument_types:
            return None
        return infer_vector_type(*argument_types) if return_type is _SAME_PRECISION else return_type

    def lower_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type = infer_vector_type(*signature.args)
        vectors = [
            _emit_broadcast(context, builder, vector_type, value_type, value)
            for value_type, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *vectors)

    # numba binds the arguments by the typing function's signature, so it cannot take *args.
    typers = (
        lambda a: infer_return_type(a),
        lambda a, b: infer_return_type(a, b),
        lambda a, b, c: infer_return_type(a, b, c),
    )
    type_callable(function)(lambda _: typers[argument_count - 1])
    operator_signatures = [(_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)]
    signatures = [(types.Any,) * argument_count] if is_intrinsic else operator_signatures
    for argument_types in signatures:
        lower_builtin(function, *argument_types)(lower_call)


def _intrinsic(return_type: Any, emit: _Emitter) -> Callable[[Any], Any]:
    """Return a decorator that implements a function without a body by `emit`."""

    def register_function(function: Any) -> Any:
        _register_operation(function, return_type, function.__code__.co_argcount, emit)
        return function

    return register_function


def _create_llvm_call_emitter(intrinsic_name: str) -> _Emitter:
    def emit_call(builder: Any, vector: Any) -> Any:
        function_type = ir.FunctionType(_LLVM_FLOAT32_VECTOR, [_LLVM_FLOAT32_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{intrinsic_name}.v{WIDTH}f32")
        return builder.call(function, [vector])

    return emit_call


def _create_arithmetic_emitter(instruction_name: str) -> _Emitter:
    return lambda builder, a, b: getattr(builder, instruction_name)(a, b, flags=_FAST_MATH_FLAGS)


def _create_comparison_emitter(symbol: str) -> _Emitter:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _create_reduction_emitter(emit_combination: _Emitter) -> _Emitter:
    def emit_reduction(builder: Any, vector: Any) -> Any:
        stride = WIDTH // 2
        while stride:
            permutation = _LLVM_INT32_VECTOR([lane ^ stride for lane in range(WIDTH)])
            vector = emit_combination(builder, vector, builder.shuffle_vector(vector, vector, permutation))
            stride //= 2
        return builder.extract_element(vector, _LLVM_INT32(0))

    return emit_reduction


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _emit_mask_first_lanes(builder: Any, count: Any) -> Any:
    return builder.fcmp_ordered("<", _LLVM_FLOAT32_VECTOR([float(lane) for lane in range(WIDTH)]), count)


def _emit_any_set(builder: Any, mask: Any) -> Any:
    return builder.icmp_unsigned("!=", builder.bitcast(mask, _LLVM_BITMASK), _LLVM_BITMASK(0))


def _emit_find_first_set(builder: Any, mask: Any) -> Any:
    return builder.cttz(builder.bitcast(mask, _LLVM_BITMASK), ir.IntType(1)(0))


def _emit_clear_first_set(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, _LLVM_BITMASK)
    return builder.bitcast(builder.and_(bits, builder.sub(bits, _LLVM_BITMASK(1))), mask.type)


def _emit_embed_tag(builder: Any, values: Any, tags: Any) -> Any:
    high_bits = builder.and_(builder.bitcast(values, _LLVM_INT64_VECTOR), _LLVM_INT64_VECTOR([~TAG_MASK] * WIDTH))
    return builder.bitcast(builder.or_(high_bits, builder.fptosi(tags, _LLVM_INT64_VECTOR)), values.type)


def _emit_power_of_two(builder: Any, exponents: Any) -> Any:
    biased_exponents = builder.add(builder.fptosi(exponents, _LLVM_INT32_VECTOR), _LLVM_INT32_VECTOR([127] * WIDTH))
    return builder.bitcast(builder.shl(biased_exponents, _LLVM_INT32_VECTOR([23] * WIDTH)), _LLVM_FLOAT32_VECTOR)


def _register_operators() -> None:
    for name, instruction_name in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        emit = _create_arithmetic_emitter(instruction_name)
        _register_operation(getattr(operator, name), _SAME_PRECISION, 2, emit)
        _register_operation(getattr(operator, f"i{name}"), _SAME_PRECISION, 2, emit)
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        _register_operation(getattr(operator, name), _MASK_VECTOR, 2, _create_comparison_emitter(symbol))
    _register_operation(operator.and_, _MASK_VECTOR, 2, lambda builder, a, b: builder.and_(a, b))
    _register_operation(operator.or_, _MASK_VECTOR, 2, lambda builder, a, b: builder.or_(a, b))


_register_operators()


@_intrinsic(_FLOAT32_VECTOR, lambda _, vector: vector)
def broadcast(value: float) -> SimdVector:
    """Return a float32 vector with `value` in every lane."""


@_intrinsic(_FLOAT64_VECTOR, lambda _, vector: vector)
def broadcast_f64(value: float) -> SimdVector:
    """Return a float64 vector with `value` in every lane."""


@_intrinsic(_MASK_VECTOR, _emit_mask_first_lanes)
def mask_first_lanes(count: int) -> Mask:
    """Return a mask in which the first `count` lanes are set."""


@_intrinsic(_SAME_PRECISION, lambda builder, mask, a, b: builder.select(mask, a, b))
def where(mask: Mask, if_set: SimdVector, otherwise: SimdVector) -> SimdVector:
    """Return `if_set` in the lanes that are set in `mask`, and `otherwise` in the others."""


@_intrinsic(_SAME_PRECISION, _emit_maximum)
def maximum(a: SimdVector, b: SimdVector) -> SimdVector:
    """Return the element-wise maximum of `a` and `b`."""


@_intrinsic(_SAME_PRECISION, _emit_minimum)
def minimum(a: SimdVector, b: SimdVector) -> SimdVector:
    """Return the element-wise minimum of `a` and `b`."""


@_intrinsic(_FLOAT64_VECTOR, _emit_embed_tag)
def embed_tag(values: SimdVector, tag: int) -> SimdVector:
    """Return float64 `values` with `tag`, at most `TAG_MASK`, in their lowest bits, so that it survives sorting."""


@_intrinsic(_FLOAT32_VECTOR, _create_llvm_call_emitter("sqrt"))
def sqrt(values: SimdVector) -> SimdVector:
    """Return the element-wise square root of float32 `values`."""


@_intrinsic(_FLOAT32_VECTOR, _create_llvm_call_emitter("rint"))
def _round_to_integer(values: SimdVector) -> SimdVector:
    """Return `values` rounded to the nearest integers."""


@_intrinsic(_FLOAT32_VECTOR, _emit_power_of_two)
def _compute_power_of_two(exponents: SimdVector) -> SimdVector:
    """Return `2 ** exponents`, for integer `exponents` from -126 to 127."""


@_intrinsic(types.float32, _create_reduction_emitter(_create_arithmetic_emitter("fadd")))
def reduce_sum(values: SimdVector) -> Any:
    """Return the sum of the lanes of float32 `values`."""


@_intrinsic(types.float32, _create_reduction_emitter(_emit_maximum))
def reduce_max(values: SimdVector) -> Any:
    """Return the maximum of the lanes of float32 `values`."""


@_intrinsic(types.boolean, _emit_any_set)
def any_set(mask: Mask) -> Any:
    """Return whether any lane of `mask` is set."""


@_intrinsic(types.uint16, _emit_find_first_set)
def find_first_set(mask: Mask) -> Any:
    """Return the index of the first lane of `mask` that is set."""


@_intrinsic(_MASK_VECTOR, _emit_clear_first_set)
def clear_first_set(mask: Mask) -> Mask:
    """Return `mask` with its first set lane cleared."""


def load(row: Any, start: int) -> SimdVector:
    """Load `row[start : start + WIDTH]`, without a bounds check.

    Args:
        row: A contiguous one-dimensional float32 or float64 array.
        start: The index of the first element.

    Returns:
        A vector with the precision of `row`.
    """


def store(row: Any, start: int, values: SimdVector) -> None:
    """Store a vector in `row[start : start + WIDTH]`, without a bounds check.

    Args:
        row: A contiguous one-dimensional float32 or float64 array.
        start: The index of the first element.
        values: A vector with the precision of `row`.
    """


def _get_vector_type(array_type: Any) -> _VectorType | None:
    """Return the type of a vector loaded from `array_type`, or None if that is not a contiguous float row."""
    if not isinstance(array_type, types.Array) or array_type.ndim != 1 or array_type.layout != "C":
        return None
    return {types.float32: _FLOAT32_VECTOR, types.float64: _FLOAT64_VECTOR}.get(array_type.dtype)


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit a vector pointer to `row[start]`, where `row` and `start` are the first two `values`."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    llvm_type = context.get_value_type(_get_vector_type(signature.args[0]))
    return builder.bitcast(builder.gep(data, [values[1]]), llvm_type.as_pointer())


type_callable(load)(lambda _: lambda row, start: _get_vector_type(row))
type_callable(store)(lambda _: lambda row, start, values: types.none if _get_vector_type(row) == values else None)


@lower_builtin(load, types.Array, types.Integer)
def _lower_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    llvm_type = context.get_value_type(signature.return_type)
    return builder.load(_emit_address(context, builder, signature, values), align=4, typ=llvm_type)


@lower_builtin(store, types.Array, types.Integer, _VectorType)
def _lower_store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(values[2], _emit_address(context, builder, signature, values), align=4)
    return context.get_dummy_value()


@jit_inline
def exp_negative(values: SimdVector) -> SimdVector:
    """Approximate `exp(-values)` with a relative error of a few parts in a million.

    Args:
        values: A non-negative float32 vector.

    Returns:
        A float32 vector, clamped from below at about 1e-18.
    """
    exponent = maximum(values * -1.4426950408889634, -60.0)
    integer_part = _round_to_integer(exponent)
    x = (exponent - integer_part) * 0.6931471805599453
    taylor_series = 1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    return taylor_series * _compute_power_of_two(integer_part)


@jit_inline
def normalize(x: SimdVector, y: SimdVector) -> tuple[SimdVector, SimdVector]:
    """Scale two-dimensional vectors to unit length. A zero vector is unchanged.

    Args:
        x: The float32 x components.
        y: The float32 y components.

    Returns:
        The scaled x and y components.
    """
    squared_length = x * x + y * y
    scale = where(squared_length > 0.0, 1.0 / sqrt(squared_length), 0.0)
    return x * scale, y * scale
