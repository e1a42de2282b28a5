"""Stands where `onnxruntime` stood, for code that was written against it. It never imports ONNX Runtime."""

import sys

from relay_ops.errors import Error
from relay_ops.onnxruntime import capi
from relay_ops.onnxruntime.description import ModelMetadata, NodeArg
from relay_ops.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from relay_ops.onnxruntime.providers import get_all_providers, get_available_providers, get_device
from relay_ops.onnxruntime.session import InferenceSession
from relay_ops.onnxruntime.values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
# The release of ONNX Runtime whose interface this is. Applications choose their calls by it.
__version__ = "1.32.0"


def install() -> None:
    """Have `import onnxruntime` give this module from now on, for a library whose own import cannot be changed."""
    ours = sys.modules[__name__]
    if sys.modules.setdefault("onnxruntime", ours) is not ours:
        raise Error("ONNX Runtime is imported already; call install() before anything that imports it")
    for module in (capi, capi.onnxruntime_pybind11_state):
        sys.modules[module.__name__.removeprefix("relay_ops.")] = module


def get_version_string() -> str:
    return __version__


def preload_dlls(*arguments: object, **options: object) -> None:
    """A GPU needs only its driver."""


def set_default_logger_severity(severity: int) -> None:
    """There is no log. What needs a user's attention is a Python warning."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """There is no log."""


def disable_telemetry_events() -> None:
    """There is no telemetry."""


enable_telemetry_events = disable_telemetry_events
