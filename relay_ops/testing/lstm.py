"""An unrolled LSTM, with weights of its own for each step."""

from relay_ops.errors import ProgramError
from relay_ops.ir.expr import Expr, Function, Tuple, TupleGetItem, Var, var
from relay_ops.ir.types import TensorType, TupleType
from relay_ops.operators.tensor.creation import zeros
from relay_ops.operators.tensor.elementwise import sigmoid, tanh
from relay_ops.operators.tensor.slicing import split
from relay_ops.testing.init import Workload, create_workload
from relay_ops.testing.layers import dense_add_bias
from relay_ops.testing.parts import batch_of


def _weights(suffix: str, num_hidden: int, dtype: str) -> list[Var]:
    shapes = {"weight": (4 * num_hidden, num_hidden), "bias": (4 * num_hidden,)}
    return [
        var(f"{source}{suffix}_{role}", shape=shapes[role], dtype=dtype) for source in ("i2h", "h2h") for role in shapes
    ]


def lstm_cell(num_hidden: int, batch_size: int = 1, dtype: str = "float32", name: str = "") -> Function:
    """One step: from the input, the state `(h, c)` and two weights with their biases, to `(h, (h, c))`."""
    row = TensorType((batch_size, num_hidden), dtype)
    state = TupleType([row, row])
    inputs, states, weights = Var("inputs", row), Var("states", state), _weights("", num_hidden, dtype)
    from_input = dense_add_bias(inputs, weights[0], weights[1], 4 * num_hidden, name=name)
    from_state = dense_add_bias(TupleGetItem(states, 0), weights[2], weights[3], 4 * num_hidden, name=name)
    admit, keep, candidate, emit = split(from_input + from_state, 4, axis=1)
    memory = sigmoid(keep) * TupleGetItem(states, 1) + sigmoid(admit) * tanh(candidate)
    hidden = sigmoid(emit) * tanh(memory)
    return Function([inputs, states, *weights], Tuple([hidden, Tuple([hidden, memory])]), TupleType([row, state]))


def get_net(iterations: int, num_hidden: int, batch_size: int = 1, dtype: str = "float32") -> Function:
    """The network, which gives the last step's output. As in Relay, the input of every step is named `data`."""
    if iterations < 1:
        raise ProgramError(f"iterations is {iterations}; it must be at least 1")
    state: Expr = Tuple([zeros((batch_size, num_hidden), dtype)] * 2)
    params: list[Var] = []
    for number in range(iterations):
        data, weights = batch_of(batch_size, (num_hidden,), dtype), _weights(f"_{number}", num_hidden, dtype)
        step = lstm_cell(num_hidden, batch_size, dtype)(data, state, *weights)
        state, params = TupleGetItem(step, 1), [*params, data, *weights]
    return Function(params, TupleGetItem(step, 0))


def get_workload(iterations: int, num_hidden: int, batch_size: int = 1, dtype: str = "float32") -> Workload:
    """The module, and random parameters."""
    return create_workload(get_net(iterations, num_hidden, batch_size, dtype))
