"""Matrix products beside their limit: `python -m benchmarks.products [ROWSxDEPTHxCOLUMNS...]`. Prints Markdown.

Each is the generic kernel, which learns its rows at run time, on one thread. Constant weights come from memory, as in
a large network. The limit is the longer of two times: that of the multiply-adds at the core's measured rate, and that
of reading the weights once.
"""

from __future__ import annotations

import argparse
import itertools
import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tvm

import relay_ops as relay
from benchmarks import timing
from benchmarks.model_kernels import cpu_milliseconds
from relay_ops.codegen.choices import this_cpu
from relay_ops.codegen.target import machine_for
from relay_ops.limits import MAX_TENSOR_BYTES
from relay_ops.plan.steps import make_plan
from relay_ops.schedules.machine import Machine
from relay_ops.tuning.building import SYMBOL, build_kernel
from relay_ops.tuning.calls import Run
from relay_ops.tuning.rates import WORKING_SETS, rates_of
from relay_ops.tuning.timing import Site, make_tensors

_LAYERS = ((384, 384), (384, 1536), (1536, 384), (768, 3072), (3072, 768), (768, 32))
_ROWS = (1, 11, 16, 64, 128, 1500)
_COLD_BYTES = WORKING_SETS[-1]
# Copies of the weights that one timing goes through.
_TURN_BYTES = 2**22


class Bench:
    def __init__(self, machine: Machine, folder: Path) -> None:
        self._machine, self._folder = machine, folder
        self._memory = np.zeros(_COLD_BYTES // 4 + 16, "float32")
        self._memory = self._memory[-self._memory.ctypes.data % 64 // 4 :][: _COLD_BYTES // 4]
        self._memory.fill(0)  # Untouched pages would all be one.

    def milliseconds(
        self, expr: relay.Expr, shapes: Mapping[str, Sequence[int]], config: Mapping[str, Any], *, constant: bool = True
    ) -> float:
        """Of the one kernel of `expr`, whose second input is the weights."""
        module = relay.IRModule.from_expr(expr)
        plan = make_plan(module)
        inputs = {p.name_hint: np.zeros(shapes[p.name_hint], "float32") for p in module["main"].params}
        [(kernel, arguments)] = Run(module, plan, inputs).calls(plan)
        library = build_kernel(replace(kernel, constants=(1,) * constant), self._machine, config, self._folder)
        loaded, site = tvm.runtime.load_module(library), Site(tvm.runtime.load_module, tvm.cpu(), 1)
        data, weights, *rest = site.packed(library, loaded, make_tensors(arguments, site.device))
        copies = itertools.cycle(self._copies(weights.numpy()) if constant else [weights])
        calls, function = math.ceil(_TURN_BYTES / (4 * math.prod(weights.shape))), loaded[SYMBOL]
        calls = calls if arguments.tensors[0].shape[-2] < 100 and calls < 50 else 1

        def turn() -> None:
            for _ in range(calls):
                function(data, next(copies), *rest, *arguments.scalars, 1, MAX_TENSOR_BYTES)

        return cpu_milliseconds(turn) / calls

    def _copies(self, weights: np.ndarray) -> list[Any]:
        count = min(self._memory.size // weights.size, 256)
        if not count:
            return [tvm.runtime.tensor(weights)]
        copies = self._memory[: count * weights.size].reshape(count, -1)
        copies[:] = weights.ravel()
        return list(map(tvm.runtime.from_dlpack, copies))


def _gelu(x: relay.Expr) -> relay.Expr:
    return x * (relay.erf(x * relay.const(0.5**0.5)) + relay.const(1.0)) * relay.const(0.5)


def _forms(rows: int, depth: int, columns: int) -> dict[str, tuple[relay.Expr, dict[str, Sequence[int]], bool]]:
    """Each with the shapes of its inputs, and whether its weights are constant."""
    free = relay.Dim("rows")
    x, w = relay.var("x", shape=(free, depth)), relay.var("w", shape=(depth, columns))
    biased = relay.nn.matmul(x, w) + relay.var("bias", shape=(columns,))
    shapes: dict[str, Sequence[int]] = {"x": (rows, depth), "w": (depth, columns), "bias": (columns,)}
    return {
        "Bias": (biased, shapes, True),
        "GELU": (_gelu(biased), shapes, True),
        "Residual": (biased + relay.var("y", shape=(free, columns)), shapes | {"y": (rows, columns)}, True),
        "Not constant": (biased, shapes, False),
        "And transposed": (
            relay.nn.dense(x, relay.var("w", shape=(columns, depth))),
            shapes | {"w": (columns, depth)},
            False,
        ),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=lambda text: tuple(map(int, text.split("x"))))
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory(prefix="relay-ops-") as folder:
        bench = Bench(machine_for(options.target), Path(folder))
        rates = rates_of(machine_for(options.target))
        arithmetic, memory = 2e-9 * rates.float_products, 1e-9 * rates.read(_COLD_BYTES)
        print(f"{this_cpu()}: {arithmetic:.0f} GFLOP/s, {memory:.0f} GB/s. The limit over each form's time:\n")

        def row(rows: int, depth: int, columns: int) -> list[object]:
            limit = 1e-6 * depth * columns * max(2 * rows / arithmetic, 4 / memory)
            forms = _forms(rows, depth, columns).values()
            times = (bench.milliseconds(expr, shapes, {}, constant=constant) for expr, shapes, constant in forms)
            return [f"{rows}x{depth}x{columns}", limit, *(f"{limit / taken:.0%}" for taken in times)]

        sizes = options.sizes or [(rows, *layer) for layer in _LAYERS for rows in _ROWS]
        timing.print_table(["Product", "Limit, ms", *_forms(1, 1, 1)], itertools.starmap(row, sizes))


if __name__ == "__main__":
    main()
