"""A convolution along one axis runs on an image of one row, and the operators after it should join its kernel."""

from relay_ops.ir.dataflow_pattern import is_op, is_op_that
from relay_ops.ir.expr import Call, Constant, Expr
from relay_ops.transform.flow import Flow, changed, like, name_of
from relay_ops.transform.rule import Rule, rule
from relay_ops.transform.rules.simplify import ELEMENTWISE

_RESCALING = ("qnn.quantize", "qnn.dequantize", "qnn.requantize")
# What ends a convolution's kernel, as an importer leaves it.
_LAYER_ENDS = ("nn.conv2d", "nn.conv2d_transpose", "qnn.conv2d", "qnn.conv2d_transpose", *_RESCALING)
_PER_CHANNEL = ("nn.bias_add", "nn.prelu", *_RESCALING)


def before_squeeze() -> Rule:
    """Do elementwise operators on a convolution's result before its row's axis is squeezed out."""
    moved: set[Expr] = set()

    def is_row(flow: Flow, expr: Expr) -> bool:
        if not isinstance(expr, Call) or name_of(expr) != "squeeze" or len(expr.attrs.axis or ()) != 1:
            return False
        [image] = expr.args
        return name_of(image) in _LAYER_ENDS or image in moved

    # Reinterpreting is free in the kernel that reads the result.
    @rule(
        is_op_that(lambda op: op.compute == ELEMENTWISE and op.name != "reinterpret")(...) | is_op(*_PER_CHANNEL)(...)
    )
    def _before_squeeze(flow: Flow, call: Call) -> Expr | None:
        row = next((arg for arg in call.args if is_row(flow, arg) and flow.same_shape(arg, call)), None)
        if not isinstance(row, Call):
            return None
        rank = len(flow.shape(call))
        axis = row.attrs.axis[0] % (rank + 1)

        def as_image(operand: Expr) -> Expr:
            place = axis - (rank - len(flow.shape(operand)))
            if is_row(flow, operand) and operand.attrs.axis == row.attrs.axis:  # type: ignore[attr-defined]
                return operand.children[0]
            if place <= 0 and len(flow.shape(operand)) < rank:
                return operand
            if isinstance(operand, Constant):
                return Constant(operand.data.reshape(*operand.data.shape[:place], 1, *operand.data.shape[place:]))
            return like(call, "expand_dims", operand, axis=place)

        if name_of(call) not in _PER_CHANNEL:
            image = call.with_children(list(map(as_image, call.args)))
        elif call.args[0] is row:
            channels = call.attrs.axis % rank
            image = changed(call, row.args[0], axis=channels + (channels >= axis))
        else:
            return None
        moved.add(image)
        return changed(row, image)

    return _before_squeeze
