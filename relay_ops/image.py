"""Image operators, under Relay's names."""

from relay_ops.operators.image.crops import crop_and_resize
from relay_ops.operators.image.grid import affine_grid, grid_sample
from relay_ops.operators.image.morphology import dilation2d
from relay_ops.operators.image.relay_resize import resize1d, resize2d, resize3d

__all__ = ["affine_grid", "crop_and_resize", "dilation2d", "grid_sample", "resize1d", "resize2d", "resize3d"]
