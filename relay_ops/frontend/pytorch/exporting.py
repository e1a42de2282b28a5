"""From an `nn.Module` and the types of its inputs to an exported program."""

from collections.abc import Mapping

import torch

from relay_ops.errors import ProgramError
from relay_ops.frontend.pytorch.tracing import assuming_little
from relay_ops.ir.types import TensorType

RECIPE = "torch.export.export(model.eval(), example_inputs, dynamic_shapes=...)"
# The sizes at which free dims are traced, by their distance from the last axis. Every usual stride divides them. They
# differ at first, so that the trace does not assume a square; then a model that needs one gets its turn.
_TRIED_SIZES = ((384, 256, 128), (224, 224, 224))
_BATCH = 2


def exported(model: torch.nn.Module, inputs: Mapping[str, TensorType]) -> torch.export.ExportedProgram:
    failures = []
    is_free = any(not isinstance(dim, int) for found in inputs.values() for dim in found.shape)
    device = next((tensor.device for tensor in model.parameters()), "cpu")
    for sizes in _TRIED_SIZES[: 1 + is_free]:
        examples = tuple(_example(found, sizes, device) for found in inputs.values())
        free = torch.export.ShapesCollection()
        for example, found in zip(examples, inputs.values(), strict=True):
            free[example] = {n: torch.export.Dim.AUTO for n, dim in enumerate(found.shape) if not isinstance(dim, int)}
        try:
            with assuming_little():
                return torch.export.export(model, examples, dynamic_shapes=free if is_free else None, strict=False)
        except Exception as error:  # The model's own code runs here, and may raise anything.
            failures.append(([tuple(example.shape) for example in examples], error))
    shapes, cause = failures[0]
    reason = next(iter(str(cause).strip().splitlines()), "")
    raise ProgramError(
        f"torch.export failed on inputs of shape {', '.join(map(str, shapes))}, with {type(cause).__name__}: {reason}\n"
        f"To choose the example inputs, give from_pytorch the result of {RECIPE}"
    ) from cause


def _example(found: TensorType, sizes: tuple[int, ...], device: torch.device | str) -> torch.Tensor:
    """Tracing reads no element, so none is set."""

    def size(axis: int) -> int:
        # Counted without the channels, if they come last.
        later = sum(not isinstance(dim, int) for dim in found.shape[axis + 1 :])
        return _BATCH if axis == 0 and found.rank > 2 else sizes[min(later, len(sizes) - 1)]

    shape = [dim if isinstance(dim, int) else size(axis) for axis, dim in enumerate(found.shape)]
    try:
        return torch.empty(shape, dtype=getattr(torch, found.dtype), device=device)
    except RuntimeError:
        raise ProgramError(f"an input of type {found} does not fit in memory") from None
