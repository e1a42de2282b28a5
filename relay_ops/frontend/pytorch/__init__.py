"""The PyTorch importer. PyTorch is optional, so only a call of `from_pytorch` imports it."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_ops.errors import ProgramError
from relay_ops.ir.module import IRModule
from relay_ops.stages import stage

__all__ = ["from_pytorch"]


@stage("importing")
def from_pytorch(model: Any, input_infos: Sequence[Any] | None = None) -> tuple[IRModule, dict[str, np.ndarray]]:
    """Import a `torch.export.ExportedProgram`, or an `nn.Module`, which is then exported.

    Args:
        input_infos: For each tensor input in order, `(name, shape)` or `(name, (shape, dtype))`, with None or
            `relay.Any()` for a free dim. A module needs it. For a program it renames inputs and fixes dynamic dims.

    Returns:
        The module, whose outputs are those of the model flattened; and `params`, the values of its last inputs,
        which are the parameters and buffers under their `state_dict` names.

    >>> import torch
    >>> module, params = from_pytorch(torch.nn.Conv2d(3, 8, 3), [("image", (1, 3, None, None))])
    >>> module["main"].params[0].type_annotation, list(params)
    (Tensor[(1, 3, ?, ?), float32], ['weight', 'bias'])
    """
    if importlib.util.find_spec("torch") is None:
        raise ProgramError("from_pytorch needs PyTorch: pip install 'relay-ops[torch]'")
    from relay_ops.frontend.pytorch.importer import imported

    return imported(model, input_infos)
