"""Image operators, under Relay's names."""

from relay_ops.operators.relay_resize import resize1d, resize2d, resize3d

__all__ = ["resize1d", "resize2d", "resize3d"]
