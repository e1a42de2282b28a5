"""`tvm.auto_scheduler`, over the tuner of `relay.tune`. Options that steer only its own search are not read."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from relay_ops.classic._paths import sharing
from relay_ops.classic.autotvm import measure as _measure  # `measure` is a module of its own
from relay_ops.classic.autotvm import record
from relay_ops.classic.autotvm.callback import log_to_file
from relay_ops.classic.autotvm.task import Task, extract_from_program
from relay_ops.errors import InputError
from relay_ops.ir.expr import Function
from relay_ops.ir.module import IRModule
from relay_ops.schedules.tuning.records import Record
from relay_ops.store.logs import LogPath

__getattr__ = sharing(__name__)

load_records, distill_record_file = record.load_from_file, record.pick_best


class LocalBuilder(_measure.LocalBuilder):
    def __init__(self, timeout: float = 15, n_parallel: int | None = None, build_func: Any = "default") -> None:
        super().__init__(timeout, n_parallel, build_func=build_func)


class LocalRunner(_measure.LocalRunner):
    def __init__(self, *timing: Any, device: int = 0, **options: Any) -> None:
        super().__init__(*timing, **options)


class RPCRunner(_measure.RPCRunner):
    def __init__(self, key: str, host: str, port: int, *timing: Any, device: int = 0, **options: Any) -> None:
        super().__init__(key, host, port, **options)


class LocalRPCMeasureContext:
    """Its runner is local: candidates already run in processes of their own."""

    def __init__(self, *timing: Any, **options: Any) -> None:
        self.runner = LocalRunner()


class _Steering:
    def __init__(self, *settings: Any, **options: Any) -> None:
        self.settings, self.options = settings, options


HardwareParams = SketchPolicy = XGBModel = RandomModel = PreloadMeasuredStates = _Steering


class RecordToFile:
    """Appends each record to a log."""

    def __init__(self, filename: LogPath) -> None:
        self.callback = log_to_file(filename)


@dataclass
class TuningOptions:
    num_measure_trials: int = 0
    early_stopping: int | None = None
    num_measures_per_round: int = 64
    verbose: int = 1
    builder: Any = "local"
    runner: Any = "local"
    measure_callbacks: Sequence[RecordToFile] | None = None


class SearchTask(Task):
    """One kernel. Only `extract_tasks` makes these."""

    @property
    def workload_key(self) -> str:
        return str(self._task.workload)

    @property
    def compute_dag(self) -> str:
        return f"{self.name} of {', '.join(f'{dtype}{list(shape)}' for _, shape, dtype in self.args)}"

    desc = Task.name

    def tune(self, tuning_options: TuningOptions, search_policy: Any = None, adaptive_training: bool = False) -> None:
        TaskScheduler([self]).tune(tuning_options)


def extract_tasks(
    mod: IRModule | Function,
    params: Mapping[str, Any] | None,
    target: Any,
    target_host: Any = None,
    hardware_params: Any = None,
    include_simple_tasks: bool = False,
    dump_workload_to_dag_log: None = None,
    opt_level: int = 3,
    other_targets: None = None,
) -> tuple[list[SearchTask], list[int]]:
    """The kernels that have knobs to tune, and how often the module calls each."""
    if dump_workload_to_dag_log or other_targets:
        raise InputError("dump_workload_to_dag_log and other_targets are left out of relay-ops")
    tasks = extract_from_program(mod, params, target, target_host)
    return [SearchTask(**vars(task)) for task in tasks], [task._task.calls for task in tasks]


class TaskScheduler:
    """Gives each task a share of the trials as large as its weighted share of the time."""

    def __init__(
        self,
        tasks: Sequence[SearchTask],
        task_weights: Sequence[int] | None = None,
        objective_func: Any = None,
        strategy: str = "gradient",
        load_model_file: Any = None,
        load_log_file: LogPath | None = None,
        *steering: Any,
        **options: Any,
    ) -> None:
        weights = [1] * len(tasks) if task_weights is None else list(task_weights)
        if len(weights) != len(tasks) or not all(isinstance(task, Task) for task in tasks):
            raise InputError("TaskScheduler takes tasks from extract_tasks, and a weight for each")
        self.tasks = [
            dataclasses.replace(task, _task=dataclasses.replace(task._task, calls=weight))
            for task, weight in zip(tasks, weights, strict=True)
            if weight > 0
        ]
        self._history = record.records_in(load_log_file or ())

    def tune(
        self,
        tune_option: TuningOptions,
        search_policy: Any = "default",
        search_policy_params: Any = None,
        adaptive_training: bool = False,
        per_task_early_stopping: int | None = None,
    ) -> None:
        by_workload = {task._task.workload: task for task in self.tasks}

        def report(found: Record) -> None:
            self._history.append(found)
            measured, result = record.as_pair(found, by_workload[found.workload])
            for listener in tune_option.measure_callbacks or ():
                listener.callback(search_policy, [measured], [result])

        builder, runner, trials = tune_option.builder, tune_option.runner, tune_option.num_measure_trials
        patience = per_task_early_stopping or tune_option.early_stopping
        _measure.search(self.tasks, builder, runner, trials, "xgb", patience, self._history, report)


class ApplyHistoryBest(record.ApplyHistoryBest):
    """Records of near shapes always apply, and each build reads them all."""

    def __init__(self, records: Any, n_lines: int | None = None, include_compatible: bool = False) -> None:
        super().__init__(records)
