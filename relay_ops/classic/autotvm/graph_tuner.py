"""AutoTVM's tuning of layouts across a graph. The compiler lays out a whole network itself, so none is left to do."""

from typing import Any

from relay_ops.classic.autotvm.record import as_pair, pick_best, records_in


class DPTuner:
    """Passes on the best of `records`, for `apply_graph_best`."""

    def __init__(self, graph: Any, input_shapes: Any, records: Any, *settings: Any, **options: Any) -> None:
        self._pairs = list(map(as_pair, records_in(records)))

    def benchmark_layout_transform(self, *settings: Any, **options: Any) -> None:
        """No candidate changes a layout, so there are none to time."""

    def run(self, **options: Any) -> None:
        """The best candidates of each kernel are also the best together."""

    def write_opt_sch2record_file(self, record_file: str = "graph_opt_schedule.log") -> None:
        pick_best(self._pairs, record_file)


PBQPTuner = DPTuner
