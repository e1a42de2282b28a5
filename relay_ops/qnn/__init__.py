"""Quantised operators. As in Relay, each is both `qnn.op.name` and `qnn.name`."""

from relay_ops.qnn import op as op
from relay_ops.qnn import transform as transform
from relay_ops.qnn.op import *  # noqa: F403
