"""The records that say how a whole network runs in bands. Needs no TVM."""

import hashlib
from collections.abc import Sequence

from relay_ops.schedules.tuning.workload import Workload

# Fields of `Banding`, where 0 leaves the choice to its rule.
BAND_KNOBS = {
    "whole_megabytes": (0, *(2**power for power in range(1, 9))),
    "band_kilobytes": (0, 128, 2048, 8192),
}
_VERSION = "1"
_LAYERS = ("conv2d", "conv2d_transpose", "depthwise")


def bands_workload(workloads: Sequence[Workload]) -> Workload | None:
    """For a plan whose kernels have these. A network is known by its convolutions, which all of its modules share."""
    layers = [workload for workload in workloads if workload.template in _LAYERS]
    if not layers:
        return None
    kinds = sorted({(layer.template, layer.family, layer.form) for layer in layers})
    network = hashlib.sha256(repr(kinds).encode()).hexdigest()[:12]
    is_generic = any(layer.generic for layer in layers)
    return Workload("bands", _VERSION, network, "", is_generic, (layers[0].shapes[0], layers[0].shapes[-1]))
