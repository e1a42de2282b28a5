"""The options of a session and of a call. One that we cannot honour is refused, unless it only steers speed or logs."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import NoReturn

from relay_ops.onnxruntime.capi import onnxruntime_pybind11_state as errors

# The beginnings of the keys that only steer ONNX Runtime's own threads, memory and rewrites.
_IDLE_KEYS = (
    "disable_synchronize_execution_providers",
    "memory.",
    "optimization.disable_specified_optimizers",
    "session.disable_aot_function_inlining",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op.",
    "session.intra_op.",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
)
# The keys that ask for what we do anyway, with this value.
_USUAL_VALUES = {
    "optimization.enable_gelu_approximation": "0",
    "session.disable_quant_qdq": "0",
    "session.load_model_format": "ONNX",
    "session.set_denormal_as_zero": "0",
    "session.x64quantprecision": "1",
}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refuse(what: str, advice: str = "leave it out") -> NoReturn:
    raise errors.NotImplemented(f"{what} is not supported; {advice}")


def _checked_entry(key: str, value: str) -> str:
    if not key.startswith(_IDLE_KEYS) and value != _USUAL_VALUES.get(key):
        refuse(f"the config entry {key} = {value!r}")
    return value


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no config entry {key}")
    return entries[key]


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    # Without it a shape's specialised module, which may round otherwise, takes over from the generic one.
    use_deterministic_compute: bool = False
    enable_profiling: bool = False
    optimized_model_filepath: str = ""

    # These have no effect.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _dims_by_name: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _dims_by_denotation: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = _checked_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._dims_by_denotation[denotation.lower()] = size

    def register_custom_ops_library(self, path: str) -> NoReturn:
        refuse("a library of ONNX Runtime's custom operators", "state them with ONNX's own")

    def add_initializer(self, *arguments: object) -> NoReturn:
        refuse("giving weights in the options", "save them with the model, or give them to relay.load as params")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer

    def _check(self) -> None:
        if self.enable_profiling:
            refuse("enable_profiling", "use relay-ops bench")
        if self.optimized_model_filepath:
            refuse("optimized_model_filepath", "leave it out, as the cache keeps the compiled model")


@dataclass(slots=True)
class RunOptions:
    # It is read as a call starts.
    terminate: bool = False

    # These have no effect.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = _checked_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)
