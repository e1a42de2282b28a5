"""What a program takes and gives. Needs no TVM."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from relay_ops.graph.elaborate import Example, public_type
from relay_ops.ir.expr import Call, Expr, Function, post_order
from relay_ops.ir.labels import metadata_of, output_names_of
from relay_ops.ir.operator import Operator, Pattern
from relay_ops.ir.types import TensorType
from relay_ops.plan.steps import Plan
from relay_ops.runtime.interface import Interface, Signature


def interface_of(plan: Plan, main: Function | None = None) -> Interface:
    """With `main`, from which the plan was made, it has that one's labels."""
    inputs = {str(tensor.name): public_type(tensor) for tensor in plan.inputs}
    by_value = tuple(position for position, tensor in enumerate(plan.inputs) if tensor in plan.read_by_value)
    labels = (output_names_of(main), metadata_of(main)) if main else ()
    return Interface(inputs, public_type(plan.result), by_value, *labels)  # type: ignore[arg-type]


def outputs_of(main: Function) -> dict[str, TensorType]:
    """Of a typed function, as its model will name them."""
    assert main.ret_type
    return Interface({}, main.ret_type, (), output_names_of(main)).outputs


def examples_of(interface: Interface, signature: Signature) -> tuple[Example, ...]:
    data = dict(zip(interface.by_value, signature[len(interface.inputs) :], strict=True))
    return tuple(
        Example(shape, np.frombuffer(data[position], declared.dtype).reshape(shape) if position in data else None)
        for position, (shape, declared) in enumerate(zip(signature, interface.inputs.values(), strict=False))
    )


def input_layouts(main: Function) -> dict[str, list[str]]:
    """For each input, the layouts in which operators read it, which say where a photo's channels go.

    An input is followed through elementwise operators, pads and transposes.
    """
    layouts: dict[Expr, set[str]] = {param: set() for param in main.params}
    # For each tensor that is followed: its input, and the axis of that which each of its own four is.
    origins: dict[Expr, tuple[Expr, Sequence[int]]] = {param: (param, range(4)) for param in main.params}
    for expr in post_order(main.body):
        if not isinstance(expr, Call) or not isinstance(expr.op, Operator):
            continue
        operands = expr.args if expr.op.pattern <= Pattern.BROADCAST else expr.args[:1]
        if (data := next((operand for operand in operands if operand in origins), None)) is None:
            continue
        param, axes = origins[data]
        if layout := expr.attrs.get("layout", expr.attrs.get("data_layout")):
            if len(layout) == len(axes):
                layouts[param].add("".join(letter for _, letter in sorted(zip(axes, layout, strict=True))))
        elif expr.op.name == "transpose" and len(expr.attrs.axes or ()) == len(axes):
            origins[expr] = param, [axes[axis] for axis in expr.attrs.axes]
        elif expr.op.pattern <= Pattern.BROADCAST or expr.op.name in ("nn.pad", "dyn.nn.pad", "ensure_shape"):
            origins[expr] = param, axes
    return {param.name_hint: sorted(layouts[param]) for param in main.params}
