"""Write two passes, and run them among Relay's. With `tvm` for `relay_ops.classic`, this runs on TVM 0.19."""

from collections import Counter

import numpy as np
from relay_ops.classic.relay.dataflow_pattern import DFPatternCallback, is_op, rewrite, wildcard

import relay_ops.classic as tvm
from relay_ops.classic import relay


class Reciprocals(relay.ExprMutator):
    """Multiplies where the program divides by a constant."""

    def visit_call(self, call):
        call = super().visit_call(call)
        if call.op == relay.op.get("divide") and isinstance(call.args[1], relay.Constant):
            return call.args[0] * relay.const(1 / call.args[1].data.numpy(), "float32")
        return call


class Rsqrt(DFPatternCallback):
    """Finds a division by a square root."""

    def __init__(self):
        super().__init__()
        self.top, self.square = wildcard(), wildcard()
        self.pattern = is_op("divide")(self.top, is_op("sqrt")(self.square))

    def callback(self, pre, post, node_map):
        return node_map[self.top][0] * relay.rsqrt(node_map[self.square][0])


@relay.transform.function_pass(opt_level=2, name="AvoidDivision")
def avoid_division(function, mod, context):
    return rewrite(Rsqrt(), Reciprocals().visit(function))


def operators(mod):
    names = []

    def note(node):
        if isinstance(node, relay.Call):
            names.append(node.op.name)

    relay.analysis.post_order_visit(mod["main"], note)
    return dict(sorted(Counter(names).items()))


x = relay.var("x", shape=(4,))
mod = tvm.IRModule.from_expr(x / (relay.const(3.0) + relay.const(5.0)) / relay.sqrt(x))
passes = tvm.transform.Sequential([relay.transform.FoldConstant(), avoid_division, relay.transform.InferType()])

with tvm.transform.PassContext(opt_level=3, disabled_pass=["AvoidDivision"]):
    print("Disabled:", operators(passes(mod)))
with tvm.transform.PassContext(opt_level=3):
    rewritten = passes(mod)
print("Enabled:", operators(rewritten))

values = np.array([1, 4, 9, 16], "float32")
result = relay.create_executor("graph", rewritten).evaluate()(values)
np.testing.assert_allclose(result.numpy(), np.sqrt(values) / 8, rtol=1e-6)
