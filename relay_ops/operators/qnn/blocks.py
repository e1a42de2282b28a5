"""The product of floats with a weight of a few bits, which has a scale and a zero point for each block of a row."""

from relay_ops.graph.site import CallSite
from relay_ops.ir import attributes as kinds
from relay_ops.ir import scalar
from relay_ops.ir.operator import Pattern, register
from relay_ops.ir.types import TensorType
from relay_ops.operators.common import same_dims
from relay_ops.operators.window_rules import following_first


def _relation(call: CallSite) -> TensorType:
    """As `nn.dense`. `codes` are [units, blocks, bytes], with the low bits of a byte first."""
    data, codes = call.type("data", dtypes=["float32"]), call.type("codes", rank=3, dtypes=["uint8"])
    if (bits := call.attrs.bits) not in (2, 4, 8):
        call.refuse(f"bits is {bits}; it must be 2, 4 or 8")
    if not scalar.known(*codes.shape) or 0 in codes.shape or not data.rank:
        call.refuse(f"data is {data} and codes {codes}; data must have an axis, and codes a fixed shape, not empty")
    units, blocks, size = codes.shape
    for name, dtype in (("scale", "float32"), ("zero_point", "uint8")):
        found = call.type(name, rank=2, dtypes=[dtype]).shape
        call.require(same_dims(found, (units, blocks)), "{} has shape {}; it must be {}", name, found, (units, blocks))
    depth = blocks * size * 8 // bits
    call.require(scalar.equal(data.shape[-1], depth), "a row of data has {} elements, not {}", data.shape[-1], depth)
    return TensorType((*data.shape[:-1], units), "float32")


# Not in Relay.
register(
    "qnn.block_dense",
    arguments=("data", "codes", "scale", "zero_point"),
    attributes={"bits": kinds.integer(4)},
    relation=_relation,
    compute="relay_ops.topi.qnn.blocks:block_dense",
    template="block_dense",
    pattern=Pattern.OUT_ELEMWISE_FUSABLE,
    support_level=11,
    window_rule=lambda cut: following_first(cut) if cut.axis < cut.result.rank - 1 else None,
)
