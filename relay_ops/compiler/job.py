"""One build of a module: its key in the cache, and how to make it. Imports TVM only to compile."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from relay_ops.codegen.choices import Choices
from relay_ops.codegen.cuda.toolkit import code_key
from relay_ops.codegen.forms import Build
from relay_ops.codegen.packing import weights_for
from relay_ops.compiler.payback import Standing
from relay_ops.compiler.program import Program
from relay_ops.errors import BuildError
from relay_ops.graph.elaborate import Example
from relay_ops.ir.module import IRModule, constants_of
from relay_ops.plan.bands.settings import low_limit
from relay_ops.plan.steps import make_plan
from relay_ops.store.cache import Cache, make_key
from relay_ops.store.listing import Listing
from relay_ops.store.weights import move_to_cache


@dataclass(frozen=True)
class Job:
    program: Program
    choices: Choices
    cache: Cache
    # Those of the specialised module. None builds the generic one.
    examples: tuple[Example, ...] | None = None

    def specialised(self, examples: tuple[Example, ...]) -> Job:
        job = replace(self, examples=examples)
        vars(job)["_basis"] = self._basis  # It takes longer to work out than the rest of a look in the cache.
        return job

    @cached_property
    def _basis(self) -> str:
        """What the keys of all of a model's modules share."""
        return make_key(
            program=self.program.digest,
            records=self.choices.digest(self.program.workloads),
            banding=repr((self.choices.banding, self.program.interface.is_static and low_limit())),
            target=code_key(self.choices.machine),
        )

    @property
    def key(self) -> str:
        return make_key(basis=self._basis, inputs=repr([example.key for example in self.examples or ()]))

    def cached(self) -> Build | None:
        content = self.cache.read(self.key)
        return None if content is None else Build.from_bytes(content)

    def standing(self) -> Standing:
        """A module that `specialize` built has no entry for it."""
        return Standing(self.cache.read(make_key(standing=self.key)) or Standing.TRUSTED)

    def record(self, standing: Standing) -> None:
        self.cache.write(make_key(standing=self.key), standing.value, f"{self._label}: {standing.value.decode()}")

    @property
    def _label(self) -> str:
        inputs = ", ".join(str(e.shape if e.data is None else e.data.tolist()) for e in self.examples or ())
        return f"{self.choices.machine.name} module {self.program.digest[:8]} for {inputs or 'all inputs'}"

    def build(self) -> Build:
        from relay_ops.codegen.build import build
        from relay_ops.codegen.folding import specialised_plan

        if self.examples is None:
            plan = self.program.plan or make_plan(self.program.module)
        else:
            plan = specialised_plan(self.program.module, self.examples, self.choices, self.cache)
        built = build(plan, self.choices, self.cache)
        self.cache.write(self.key, built.to_bytes(), self._label)
        return built

    def weights(self, built: Build) -> list[np.ndarray]:
        return weights_for(built, constants_of(self.program.module), self.cache)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process maps the weights from the cache, unless that cannot hold them."""
        module = self.program.module
        sent = Listing.of(module) if move_to_cache(constants_of(module), self.cache) else module
        program = replace(self.program, module=IRModule(), plan=None)
        return _received, (sent, program, self.choices, self.cache, self.examples)


def _received(sent: Listing | IRModule, program: Program, choices: Choices, cache: Cache, examples: Any) -> Job:
    module = sent.module(cache) if isinstance(sent, Listing) else sent
    if module is None:
        raise BuildError(f"the model's weights were removed from {cache.folder} before this process could map them")
    return Job(replace(program, module=module), choices, cache, examples)
