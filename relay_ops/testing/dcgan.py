"""The generator of DCGAN, of Radford et al., 2015."""

from relay_ops import nn
from relay_ops.errors import ProgramError
from relay_ops.ir.expr import Expr, Function, var
from relay_ops.operators.tensor.elementwise import tanh
from relay_ops.operators.tensor.reshape import reshape
from relay_ops.testing.init import Workload, create_workload
from relay_ops.testing.layers import batch_norm_infer, conv2d_transpose
from relay_ops.testing.parts import Shape, batch_of, chosen, network


def get_net(
    batch_size: int,
    random_len: int = 100,
    oshape: Shape = (3, 64, 64),
    ngf: int = 128,
    code: Expr | None = None,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Function:
    """The network from a random `code` to an image, with untyped parameters. Its last layer reads `ngf` channels."""
    if tuple(oshape[-2:]) != (64, 64):
        raise ProgramError(f"oshape is {oshape}; the image must be 64 by 64")
    kernel_layout = chosen("layout", {"NCHW": "IOHW", "NHWC": "HWOI"}, layout)
    doubling = {"kernel_size": 4, "strides": 2, "padding": 1, "data_layout": layout, "kernel_layout": kernel_layout}
    x = batch_of(batch_size, (random_len,), dtype) if code is None else code
    x = nn.relu(nn.dense(x, var("dense_weight"), units=4 * 4 * ngf * 8))
    x = reshape(x, [{"N": -1, "C": ngf * 8, "H": 4, "W": 4}[axis] for axis in layout])
    for name, channels in (("g2", ngf * 4), ("g3", ngf * 2), ("g4", ngf)):
        x = conv2d_transpose(x, name=f"{name}_deconv", channels=channels, **doubling)
        x = nn.relu(batch_norm_infer(x, name=f"{name}_batch_norm", axis=layout.index("C"), scale=False))
    return network(tanh(conv2d_transpose(x, name="g5_deconv", channels=oshape[-3], **doubling)))


def get_workload(
    batch_size: int,
    oshape: Shape = (3, 64, 64),
    ngf: int = 128,
    random_len: int = 100,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Workload:
    """The module, and random parameters."""
    return create_workload(get_net(batch_size, random_len, oshape, ngf, None, layout, dtype))
