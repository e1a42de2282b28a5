"""The equations of recurrent cells, over any values that have `+`, `-` and `*`. Needs no TVM.

Gates are in PyTorch's order: input, forget, candidate and output for an LSTM; reset, update and candidate for a GRU.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

GATES = {"lstm": 4, "gru": 3, "rnn": 1}
USUAL_ACTIVATIONS = {"lstm": ("sigmoid", "tanh", "tanh"), "gru": ("sigmoid", "tanh"), "rnn": ("tanh",)}
NAMED_ACTIVATIONS = ("sigmoid", "tanh", "relu")


class Arithmetic(NamedTuple):
    """What the equations need besides the operators."""

    one: Any
    # Takes one of a cell's activations, and a value.
    activate: Callable[[Any, Any], Any]
    # Takes a value, and the greatest magnitude that it may have.
    limit: Callable[[Any, float], Any]
    # Takes the number of an LSTM's gate and its sum, peephole included.
    normalise: Callable[[int, Any], Any] = lambda gate, value: value


@dataclass(frozen=True)
class Cell:
    kind: str
    # Of the gates, of the candidate, and of an LSTM's cell state; an RNN has one. Empty for the usual ones.
    activations: tuple[Any, ...] = ()
    # The greatest magnitude of a gate's sum, and of an LSTM's cell state.
    clip: float | None = None
    cell_clip: float | None = None
    # The gate of an LSTM, `input` or `forget`, that is 1 less the other.
    coupled: str | None = None
    # Whether a GRU's reset gate scales the recurrent product, and not the state that goes into it.
    linear_before_reset: bool = False

    @property
    def gates(self) -> int:
        return GATES[self.kind]

    @property
    def states(self) -> int:
        return 2 if self.kind == "lstm" else 1

    @property
    def functions(self) -> tuple[Any, ...]:
        return self.activations or USUAL_ACTIVATIONS[self.kind]

    @property
    def resets_first(self) -> bool:
        """Whether the last gate's product must wait for the first gate."""
        return self.kind == "gru" and not self.linear_before_reset

    def gate(self, arithmetic: Arithmetic, total: Any, function: int = 0) -> Any:
        total = total if self.clip is None else arithmetic.limit(total, self.clip)
        return arithmetic.activate(self.functions[function], total)

    def step(
        self, arithmetic: Arithmetic, given: Sequence[Any], fed: Sequence[Any], state: Sequence[Any], peepholes: Any
    ) -> list[Any]:
        """The next hidden state and any cell state, from each gate's share of the input and of the hidden state.

        `peepholes` is None, or the weights of the input, forget and output gates.
        """
        if self.kind == "rnn":
            return [self.gate(arithmetic, given[0] + fed[0])]
        if self.kind == "lstm":
            return self._lstm(arithmetic, [a + b for a, b in zip(given, fed, strict=True)], state[1], peepholes)
        last = self.gate(arithmetic, given[0] + fed[0]) * fed[2] if self.linear_before_reset else fed[2]
        update, candidate = self.gate(arithmetic, given[1] + fed[1]), self.gate(arithmetic, given[2] + last, 1)
        return [(arithmetic.one - update) * candidate + update * state[0]]

    def _lstm(self, arithmetic: Arithmetic, sums: Sequence[Any], memory: Any, peepholes: Any) -> list[Any]:
        def gate(number: int, peephole: int, seen: Any) -> Any:
            total = sums[number] if peepholes is None else sums[number] + peepholes[peephole] * seen
            return self.gate(arithmetic, arithmetic.normalise(number, total))

        if self.coupled == "input":
            forget = gate(1, 1, memory)
            admit = arithmetic.one - forget
        else:
            admit = gate(0, 0, memory)
            forget = arithmetic.one - admit if self.coupled else gate(1, 1, memory)
        memory = forget * memory + admit * self.gate(arithmetic, arithmetic.normalise(2, sums[2]), 1)
        memory = memory if self.cell_clip is None else arithmetic.limit(memory, self.cell_clip)
        return [gate(3, 2, memory) * arithmetic.activate(self.functions[2], memory), memory]
