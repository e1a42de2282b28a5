"""What a program takes and gives. Needs no TVM."""

from __future__ import annotations

import numpy as np

from relay_ops.compiler.plan import Plan
from relay_ops.graph.elaborate import Example, public_type
from relay_ops.ir.expr import Call, Function, Var, post_order
from relay_ops.runtime.runner import Interface, Signature


def interface_of(plan: Plan) -> Interface:
    inputs = {str(tensor.name): public_type(tensor) for tensor in plan.inputs}
    by_value = tuple(position for position, tensor in enumerate(plan.inputs) if tensor in plan.read_by_value)
    return Interface(inputs, public_type(plan.result), by_value)  # type: ignore[arg-type]


def examples_of(interface: Interface, signature: Signature) -> tuple[Example, ...]:
    data = dict(zip(interface.by_value, signature[len(interface.inputs) :], strict=True))
    return tuple(
        Example(shape, np.frombuffer(data[position], declared.dtype).reshape(shape) if position in data else None)
        for position, (shape, declared) in enumerate(zip(signature, interface.inputs.values(), strict=False))
    )


def input_layouts(main: Function) -> dict[str, list[str]]:
    """For each input, the layouts of the operators that read it, which say where a photo's channels go."""
    layouts: dict[Var, set[str]] = {param: set() for param in main.params}
    for expr in post_order(main.body):
        if isinstance(expr, Call) and expr.args and isinstance(data := expr.args[0], Var) and data in layouts:
            layouts[data].update(filter(None, [expr.attrs.get("layout", expr.attrs.get("data_layout"))]))
    return {param.name_hint: sorted(found) for param, found in layouts.items()}
