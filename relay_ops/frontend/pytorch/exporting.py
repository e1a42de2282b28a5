"""From an `nn.Module` and example inputs to an exported program."""

from collections.abc import Collection, Sequence

import torch

from relay_ops.frontend.pytorch import layer_stand_ins, torchvision_stand_ins
from relay_ops.frontend.pytorch.stand_ins import keeping_sizes_free
from relay_ops.frontend.pytorch.tracing import assuming_little

RECIPE = "torch.export.export(model.eval(), example_inputs, dynamic_shapes=...)"


def exported(
    model: torch.nn.Module, examples: Sequence[torch.Tensor], free_axes: Sequence[Collection[int]]
) -> torch.export.ExportedProgram:
    free = torch.export.ShapesCollection()
    for example, axes in zip(examples, free_axes, strict=True):
        free[example] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    others = *layer_stand_ins.replacements(), *torchvision_stand_ins.replacements()
    with assuming_little(), keeping_sizes_free(*others):
        return torch.export.export(
            model, tuple(examples), dynamic_shapes=free if any(free_axes) else None, strict=False
        )
