"""One build of a module: its key in the cache, and how to make it. Imports TVM only to compile."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace

from relay_ops.codegen.choices import Choices
from relay_ops.codegen.cuda.toolkit import code_key
from relay_ops.graph.elaborate import Example
from relay_ops.ir.expr import Call, Constant, Expr
from relay_ops.ir.module import IRModule, digest
from relay_ops.ir.operator import Operator
from relay_ops.plan.steps import Plan, expressions_of, make_plan
from relay_ops.schedules.tuning.versions import code_version
from relay_ops.store.cache import Cache, make_key


@dataclass(frozen=True)
class Job:
    module: IRModule
    choices: Choices
    cache: Cache
    program: str  # identifies the module, with its tuning records and the code of users' operators
    examples: tuple[Example, ...] | None = None

    @staticmethod
    def generic(module: IRModule, plan: Plan, choices: Choices) -> Job:
        order = expressions_of(module)
        # Code takes weights by position, so which equal constants are one node matters here.
        places: dict[Expr, int] = {
            expr: place for place, expr in enumerate(e for e in order if isinstance(e, Constant))
        }
        uses = [[places.get(child) for child in expr.children] for expr in order]
        program = [digest(module), hashlib.sha256(repr(uses).encode()).hexdigest(), choices.digest(plan.kernels)]
        operators = dict.fromkeys(e.op for e in order if isinstance(e, Call) and isinstance(e.op, Operator))
        if own := [op for op in operators if not op.built_in]:
            from relay_ops.codegen.build import fingerprint

            program += [code_version(op.relation, op.compute, op.value_rule, int(op.pattern)) for op in own]
            program += [fingerprint(kernel, choices.machine) for kernel in plan.kernels]
        return Job(module, choices, Cache(), " ".join(program))

    def specialised(self, examples: tuple[Example, ...]) -> Job:
        return replace(self, examples=examples)

    @property
    def key(self) -> str:
        inputs = [example.key for example in self.examples or ()]
        return make_key(program=self.program, inputs=repr(inputs), target=code_key(self.choices.machine))

    def cached(self) -> bytes | None:
        return self.cache.read(self.key)

    def build(self) -> bytes:
        from relay_ops.codegen.build import build

        library = build(make_plan(self.module, self.examples), self.choices, self.cache)
        inputs = ", ".join(str(e.shape if e.data is None else e.data.tolist()) for e in self.examples or ())
        label = f"{self.choices.machine.name} module {self.program[:8]} for {inputs or 'all inputs'}"
        self.cache.write(self.key, library, label)
        return library
