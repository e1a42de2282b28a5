"""Computing the layers of a network in a narrower float."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from relay_ops.dtypes import DTYPES, FLOATS
from relay_ops.errors import ProgramError
from relay_ops.ir import attributes, operator
from relay_ops.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    Let,
    Tuple,
    TupleGetItem,
    Var,
    post_order,
    rebuilt,
)
from relay_ops.ir.module import IRModule
from relay_ops.ir.operator import Operator, Pattern
from relay_ops.ir.types import TensorType, TupleType
from relay_ops.transform.context import KEEP_OUTPUT_DTYPE, PassContext
from relay_ops.transform.flow import changed
from relay_ops.transform.infer_type import EachFunctionPass, typed, types_in

MIXED_PRECISION_ALWAYS, MIXED_PRECISION_FOLLOW, MIXED_PRECISION_NEVER = range(3)
_KEY = "FTVMMixedPrecisionConversionType"


def _ranked(*names: str) -> list[str]:
    return [name.format(rank) for name in names for rank in (1, 2, 3)]


# The operators fall as they do in Relay, so that a converted network has the dtypes that it had there.
DEFAULT_ALWAYS_LIST = [*_ranked("nn.conv{}d", "nn.conv{}d_transpose"), "nn.dense", "nn.batch_matmul", "nn.matmul"]
DEFAULT_FOLLOW_LIST = [
    *_ranked("nn.max_pool{}d", "nn.avg_pool{}d", "nn.adaptive_max_pool{}d"),
    *("nn.global_max_pool2d", "nn.batch_norm", "nn.dropout", "nn.pad", "nn.prelu", "nn.depth_to_space"),
    *("concatenate", "split", "take", "argwhere", "scatter_elements", "scatter_nd", "image.resize2d", "shape_of"),
    *("max", "min", "argmax", "argmin", "zeros", "full", "dyn.full", "broadcast_to_like"),
]
# Their results, or the sums in them, outgrow a half.
DEFAULT_NEVER_LIST = [
    *_ranked("nn.adaptive_avg_pool{}d"),
    *("nn.global_avg_pool2d", "sum", "mean", "variance", "nn.layer_norm", "nn.l2_normalize"),
    *("exp", "erf", "power", "arange", "nn.softmax", "nn.cross_entropy", "nn.cross_entropy_with_logits"),
]
_CATEGORIES = {
    **dict.fromkeys(DEFAULT_ALWAYS_LIST, MIXED_PRECISION_ALWAYS),
    **dict.fromkeys(DEFAULT_FOLLOW_LIST, MIXED_PRECISION_FOLLOW),
    **dict.fromkeys(DEFAULT_NEVER_LIST, MIXED_PRECISION_NEVER),
}


def register_mixed_precision_conversion(op_name: str, func: Callable[..., Any] | None = None, level: int = 10) -> Any:
    """Say how `ToMixedPrecision` treats an operator. With no `func`, it is a decorator.

    `func` takes a call and the narrow dtype. It returns a category, the dtype to sum in and that of the result. The
    category is 0 to convert the call always, 1 to convert it if its arguments are narrow already, or 2 never to.
    """
    return operator.register_op_attr(op_name, _KEY, func, level)


class ToMixedPrecision(EachFunctionPass):
    """Compute convolutions and matrix products in `mixed_precision_type`, and the cheap operators after them too.

    Sums, exponentials and softmax stay in float32. Inputs keep their dtypes, and so do results if the `PassContext` has
    the option `relay.ToMixedPrecision.keep_orig_output_dtype`. An operator with no rule keeps its dtypes: silently
    with `missing_op_mode` 2, and with 1 after a warning. With 0 it is an error.
    """

    def __init__(self, mixed_precision_type: str = "float16", missing_op_mode: int = 1) -> None:
        owner = "ToMixedPrecision"
        self._dtype = attributes.checked(
            owner, "mixed_precision_type", attributes.choice(*FLOATS), mixed_precision_type
        )
        self._mode = attributes.checked(owner, "missing_op_mode", attributes.integer_in(0, 2), missing_op_mode)

    def _run(self, module: IRModule) -> IRModule:
        return super()._run(typed(module))

    def _transform(self, function: Function, module: IRModule) -> Expr:
        parts = post_order(*module.functions.values())
        is_called = any(isinstance(expr, GlobalVar) and module[expr] is function for expr in parts)
        keeps_result = is_called or bool(PassContext.current().config.get(KEEP_OUTPUT_DTYPE))
        converter = _Converter(self._dtype)
        result = converter.function(function, keeps_result)
        if converter.missing and self._mode < 2:
            listed = ", ".join(converter.missing)
            message = f"ToMixedPrecision has no rule for {listed}; see relay.op.register_mixed_precision_conversion"
            if self._mode == 0:
                raise ProgramError(message)
            warnings.warn(message, stacklevel=2)
        return result


def _dtypes(declared: Any) -> Iterator[str]:
    """Those of its floats."""
    if isinstance(declared, TupleType):
        for field in declared.fields:
            yield from _dtypes(field)
    elif isinstance(declared, TensorType) and declared.dtype in FLOATS:
        yield declared.dtype


def _with_floats(declared: Any, dtype_of: Callable[[str], str]) -> Any:
    if isinstance(declared, TupleType):
        return TupleType(_with_floats(field, dtype_of) for field in declared.fields)
    return TensorType(declared.shape, dtype_of(declared.dtype)) if any(_dtypes(declared)) else declared


class _Converter:
    """Every call of a function, and every `if`, keeps the types at its edges."""

    def __init__(self, dtype: str) -> None:
        self.missing: Counter[str] = Counter()
        self._dtype = dtype
        self._types: dict[Expr, Any] = {}
        self._casts: dict[tuple[Expr, str], Expr] = {}

    def function(self, root: Function, keeps_result: bool) -> Function:
        order = post_order(root)
        values = {expr.var: expr.value for expr in order if isinstance(expr, Let) and any(_dtypes(expr.var._type))}
        new: dict[Expr, Expr] = {}
        for old in order[:-1]:
            if isinstance(old, Var) and old in values:
                new[old] = self._typed(Var(old.name_hint), self._types[new[values[old]]])
            else:
                new[old] = self._node(old, [new[child] for child in old.children])
        body = self._cast(new[root.body], root.body._type) if keeps_result else new[root.body]
        return Function(root.params, body, attrs=root.attrs)

    def _typed(self, expr: Expr, found: Any) -> Expr:
        self._types[expr] = found
        return expr

    def _node(self, old: Expr, children: list[Expr]) -> Expr:
        found = old._type
        if isinstance(old, Call) and isinstance(old.op, Operator) and found is not None:
            return self._call(old, old.op, children)
        if isinstance(old, Tuple):
            found = TupleType(self._types[child] for child in children)
        elif isinstance(old, TupleGetItem) and isinstance(whole := self._types[children[0]], TupleType):
            found = whole.fields[old.index]
        elif isinstance(old, Let):
            found = self._types[children[-1]]
        else:
            children = [self._cast(child, was._type) for child, was in zip(children, old.children, strict=True)]
        return self._typed(rebuilt(old, children), found)

    def _rule(self, call: Call, op: Operator) -> tuple[int | None, str, str]:
        if rule := op.get_attr(_KEY):
            given = rule(call, self._dtype)
            if not isinstance(given, Sequence) or len(given) != 3 or given[0] not in range(3):
                accepted = "it must return a category from 0 to 2, the dtype to sum in and that of the result"
                raise ProgramError(f"the mixed precision rule of {op.name} returned {given!r}; {accepted}")
            return given[0], given[1], given[2]
        floats = [any(_dtypes(arg._type)) for arg in call.args]
        category = _CATEGORIES.get(op.name)
        # A float after the first argument of anything else may be a scale, which decides a size.
        is_plain = op.pattern <= Pattern.BROADCAST or (op.pattern == Pattern.INJECTIVE and not any(floats[1:]))
        if category is None and "qnn." not in op.name:
            if op.built_in and is_plain:
                category = MIXED_PRECISION_FOLLOW
            elif any(floats):
                self.missing[op.name] += 1
        return category, self._dtype, self._dtype

    def _call(self, call: Call, op: Operator, args: list[Expr]) -> Expr:
        category, summed_in, result_dtype = self._rule(call, op)
        computed = [arg for arg in args if not isinstance(arg, Var | Constant)]
        follows = all(dtype == self._dtype for arg in computed for dtype in _dtypes(self._types[arg]))
        is_wanted = category == MIXED_PRECISION_ALWAYS or (category == MIXED_PRECISION_FOLLOW and follows)
        if is_wanted and self._holds_its_numbers(call):
            narrow = self._converted(call, args, lambda _: self._dtype, self._summing(call, summed_in))
            if narrow is not None:
                wanted = _with_floats(self._types[narrow], lambda _: result_dtype)
                return narrow if summed_in == result_dtype else self._cast(narrow, wanted)
        if category is not None:
            wide = self._converted(call, args, lambda dtype: max(dtype, "float32", key=lambda d: DTYPES[d].bits), {})
            if wide is not None:
                return wide
        originals = [self._cast(arg, was._type) for arg, was in zip(args, call.args, strict=True)]
        return self._typed(rebuilt(call, originals), call._type)

    def _holds_its_numbers(self, call: Call) -> bool:
        """Whether the narrow dtype can hold its bounds and constants, as a half cannot hold a mask of -1e9."""
        arrays = [arg.data for arg in call.args if isinstance(arg, Constant) and any(_dtypes(arg._type))]
        largest = [np.abs(array[np.isfinite(array)]).max(initial=0) for array in arrays]
        bounds = [abs(call.attrs.get(name, 0)) for name in ("a_min", "a_max")]
        return max(map(float, (*largest, *bounds))) <= float(DTYPES[self._dtype].max)

    def _summing(self, call: Call, dtype: str) -> dict[str, str]:
        """The attribute, if it has one, by which `call` gives floats of this dtype."""
        key = "dtype" if "shape" in call.attrs else "out_dtype"
        return {key: dtype} if key in call.attrs and any(_dtypes(call._type)) else {}

    def _converted(
        self, call: Call, args: Sequence[Expr], dtype_of: Callable[[str], str], attrs: dict[str, str]
    ) -> Expr | None:
        """`call` on other floats, or None if its operator does not take them."""
        types = [_with_floats(arg._type, dtype_of) for arg in call.args]
        # Only the constants that stay as they are can be read for the result's sizes.
        probes = [
            arg if isinstance(arg, Constant) and arg._type == t else Var("x", t)
            for arg, t in zip(args, types, strict=True)
        ]
        probe = changed(call, *probes, **attrs)
        try:
            found = types_in(probe)(probe)
        except ProgramError:
            return None
        return self._typed(probe.with_children(list(map(self._cast, args, types))), found)

    def _cast(self, expr: Expr, wanted: Any) -> Expr:
        """`expr`, with the float dtypes of the type `wanted`."""
        found = self._types[expr]
        if wanted is None or list(_dtypes(found)) == list(_dtypes(wanted)):
            return expr
        if isinstance(found, TupleType):
            fields = [
                expr.fields[index] if isinstance(expr, Tuple) else self._typed(TupleGetItem(expr, index), field)
                for index, field in enumerate(found.fields)
            ]
            return self._typed(Tuple(map(self._cast, fields, wanted.fields)), wanted)
        if (expr, wanted.dtype) not in self._casts:
            cast = self._casts[expr, wanted.dtype] = self._typed(expr.astype(wanted.dtype), wanted)
            self._casts[cast, found.dtype] = expr
        return self._casts[expr, wanted.dtype]
