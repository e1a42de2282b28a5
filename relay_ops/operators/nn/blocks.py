"""Space to depth, space to batch, and their inverses."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from relay_ops.dtypes import INTEGERS
from relay_ops.graph.cut import Cut
from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.expr import Call, Expr
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.scalar import Value
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import checked_layout, follows_layout
from relay_ops.operators.twins import call_twin, integers_of, register_twin, takes
from relay_ops.operators.window_rules import Changes, replaced, slid
from relay_ops.topi.nn.blocks_spec import BlockAxis, Blocks

# Blocks, their product, paddings and crops stay below this, so that no size overflows.
_LIMIT = 2**31 - 1
_PAIRS = kinds.list_of(kinds.list_of(kinds.integer, 2))
_MODES = kinds.choice("DCR", "CRD", "")
# Relay's manual spells CRD as CDR.
_MODE = kinds.Kind(
    _MODES.accepted, lambda mode: _MODES.convert("CRD" if isinstance(mode, str) and mode == "CDR" else mode)
)

Block = Sequence[int] | Expr
Margins = Sequence[Sequence[int]] | Expr


def _quotient(call: CallSite, what: str, length: Value, divisor: Value, divisor_name: str) -> Value:
    message = "{} is {}, which {} {} does not divide"
    call.require(scalar.equal(length % divisor, 0), message, what, length, divisor_name, divisor)
    return length // divisor


def _result(call: CallSite, axes: Sequence[BlockAxis], shape: Sequence[Value], **spec: Any) -> TensorType:
    for axis in axes:
        message = "axis {} of the result would have {} elements; it must have at least 1"
        call.require(shape[axis.index] >= 1, message, axis.index, shape[axis.index])
    call.compute_with("data", spec=Blocks(tuple(axes), shape=tuple(shape), **spec))
    changed = {spec["stack_axis"], *(axis.index for axis in axes)} if takes(call, "block_shape") else ()
    shown = [call.dynamic(dim) if index in changed else dim for index, dim in enumerate(shape)]
    return TensorType(shown, call.type("data").dtype)


def _depth_relation(call: CallSite, *, to_space: bool) -> TensorType:
    block = call.attrs.block_size
    call.require(1 <= block <= 2**15, "block_size is {}; it must be from 1 to 32768", block)
    channel, *spatial = checked_layout(call, "NCHW", whole="NCHW").positions("CHW")
    shape = list(call.type("data").shape)
    for name, index in zip(("the height", "the width"), spatial, strict=True):
        shape[index] = shape[index] * block if to_space else _quotient(call, name, shape[index], block, "block_size")
    if to_space:
        shape[channel] = _quotient(call, "the number of channels", shape[channel], block**2, "block_size squared,")
    else:
        shape[channel] *= block**2
    axes = [BlockAxis(index, block) for index in spatial]
    return _result(call, axes, shape, stack_axis=channel, offsets_outer=call.attrs.mode != "CRD", covers_exactly=True)


def _batch_operands(call: CallSite, margins_name: str) -> tuple[list[Value], list[Sequence[Value]]]:
    """The block and the paddings or crops, checked."""
    blocks = integers_of(call, "block_shape")
    if takes(call, margins_name):
        margins = list(call.value(margins_name, shape=(len(blocks), 2), dtypes=INTEGERS))
    else:
        margins = list(call.attrs[margins_name])
        if len(margins) != len(blocks):
            call.refuse(f"{margins_name} has {len(margins)} pairs; it needs one for each of {len(blocks)} blocks")
    data = call.type("data")
    if not 1 <= len(blocks) < data.rank:
        call.refuse(f"block_shape has {len(blocks)} entries; for {data} it must have from 1 to {data.rank - 1}")
    volume = scalar.product(scalar.cast(block, "float64") for block in blocks)
    valid = scalar.all_of(*(block >= 1 for block in blocks), volume <= _LIMIT)
    call.require(valid, "block_shape is {}; each entry must be at least 1, and their product below 2^31", blocks)
    valid = scalar.all_of(*(scalar.all_of(side >= 0, side <= _LIMIT) for side in itertools.chain(*margins)))
    call.require(valid, "{} is {}; each must be from 0 to 2^31 - 1", margins_name, [tuple(p) for p in margins])
    return blocks, margins


def _space_to_batch_relation(call: CallSite) -> TensorType:
    blocks, paddings = _batch_operands(call, "paddings")
    data, pad_value = call.type("data"), call.attrs.pad_value
    if not kinds.fits(pad_value, data.dtype):
        call.refuse(f"pad_value is {pad_value}, which {data.dtype} cannot hold")
    shape, axes = list(data.shape), []
    for index, (block, (before, after)) in enumerate(zip(blocks, paddings, strict=True), start=1):
        padded = shape[index] + before + after
        shape[index] = _quotient(call, f"the padded size of axis {index}", padded, block, "block")
        shape[0] *= block
        axes.append(BlockAxis(index, block, before))
    return _result(call, axes, shape, stack_axis=0, offsets_outer=True, pad_value=pad_value)


def _batch_to_space_relation(call: CallSite) -> TensorType:
    blocks, crops = _batch_operands(call, "crops")
    shape, axes = list(call.type("data").shape), []
    shape[0] = _quotient(call, "the batch", shape[0], scalar.product(blocks), "the product of the blocks,")
    for index, (block, (before, after)) in enumerate(zip(blocks, crops, strict=True), start=1):
        shape[index] = shape[index] * block - before - after
        axes.append(BlockAxis(index, block, before))
    return _result(call, axes, shape, stack_axis=0, offsets_outer=True)


def _window_rule(cut: Cut, *, to_space: bool) -> Changes:
    spec: Blocks = cut.parameters["spec"]
    if cut.axis == spec.stack_axis:
        return None
    axes = {axis.index: axis for axis in spec.axes}
    if (axis := axes.get(cut.axis)) is None:
        cut.follow(0, cut.axis)
    elif spec.covers_exactly:
        cut.follow(0, cut.axis, **{"per" if to_space else "times": axis.block})
    elif to_space:
        start, stop = (end + axis.before for end in cut.span)
        given = cut.read(0, cut.axis, start // axis.block, (stop - 1) // axis.block + 1)
        axes[cut.axis] = replace(axis, before=start - given.start * axis.block)
    else:
        before, _ = slid(cut, cut.axis, stride=axis.block, reach=axis.block, before=axis.before)
        axes[cut.axis] = replace(axis, before=before)
    return {"spec": replace(spec, axes=tuple(axes.values()), shape=replaced(spec.shape, cut.axis, cut.span.length))}


def _register(name: str, direction: str, **record: Any) -> None:
    compute = f"relay_ops.topi.nn.blocks:{direction}"
    record["window_rule"] = partial(_window_rule, to_space=direction == "from_stack")
    register(name, compute=compute, template=direction, pattern=Pattern.INJECTIVE, support_level=5, **record)


for _name, _direction in (("nn.depth_to_space", "from_stack"), ("nn.space_to_depth", "to_stack")):
    _register(
        _name,
        _direction,
        relation=partial(_depth_relation, to_space=_direction == "from_stack"),
        attributes={
            "block_size": kinds.integer(1),
            "layout": kinds.text("NCHW"),
            # Relay prints space_to_depth, which it has only as DCR, with an empty mode.
            "mode": _MODE("DCR"),
        },
        layout_rule=follows_layout("NCHW", whole="NCHW"),
    )
_register(
    "nn.space_to_batch_nd",
    "to_stack",
    relation=_space_to_batch_relation,
    attributes={"block_shape": kinds.integers((1, 1)), "paddings": _PAIRS(), "pad_value": kinds.real(0.0)},
)
_register(
    "nn.batch_to_space_nd",
    "from_stack",
    relation=_batch_to_space_relation,
    attributes={"block_shape": kinds.integers((1, 1)), "crops": _PAIRS()},
)
register_twin("nn.space_to_batch_nd", ("data", "block_shape", "paddings"), block_shape=None, paddings=None)
register_twin("nn.batch_to_space_nd", ("data", "block_shape", "crops"), block_shape=None, crops=None)


def depth_to_space(data: Expr, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Call:
    """Move channels into blocks of `block_size` squared pixels. `CRD` is PyTorch's `pixel_shuffle`."""
    return Call("nn.depth_to_space", [data], {"block_size": block_size, "layout": layout, "mode": mode})


def space_to_depth(data: Expr, block_size: int, layout: str = "NCHW", *, mode: str = "DCR") -> Call:
    """The inverse of `depth_to_space`. The block must divide the height and the width."""
    return Call("nn.space_to_depth", [data], {"block_size": block_size, "layout": layout, "mode": mode})


def _batch_call(name: str, data: Expr, **attrs: object) -> Call:
    """A list is checked before it can become a constant."""
    for key, kind in zip(attrs, (kinds.integers, _PAIRS), strict=False):
        if not isinstance(attrs[key], Expr):
            kinds.checked(name, key, kind, attrs[key])
    return call_twin(name, [data], attrs)


def space_to_batch_nd(data: Expr, block_shape: Block, paddings: Margins, pad_value: float = 0) -> Call:
    """Pad the M axes after the batch, and move their blocks into the batch.

    `block_shape` has M entries and `paddings` M pairs. Either may be an integer tensor.
    """
    return _batch_call("nn.space_to_batch_nd", data, block_shape=block_shape, paddings=paddings, pad_value=pad_value)


def batch_to_space_nd(data: Expr, block_shape: Block, crops: Margins) -> Call:
    """The inverse of `space_to_batch_nd`, with `crops` in place of the paddings."""
    return _batch_call("nn.batch_to_space_nd", data, block_shape=block_shape, crops=crops)
