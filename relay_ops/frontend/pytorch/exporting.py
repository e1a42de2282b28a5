"""From an `nn.Module` and example inputs to an exported program."""

import logging
from collections.abc import Collection, Sequence
from unittest import mock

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
    # A trace may try a side at a size that it cannot take. PyTorch would log a traceback, as well as raise it.
    quietly = mock.patch.object(logging.getLogger("torch._subclasses.fake_tensor"), "disabled", True)
    with assuming_little(), keeping_sizes_free(*others), quietly:
        return torch.export.export(
            model, tuple(examples), dynamic_shapes=free if any(free_axes) else None, strict=False
        )
