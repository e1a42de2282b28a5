import numpy as np
from tvm import te

import relay_ops as relay
from relay_ops.store import logs
from tests.tuning.support import verdict


def test_an_edit_under_a_tuned_knob_ends_its_records_and_its_cached_kernel(tmp_path):
    factors = {"default": 1, "tuned": 2}

    def emit(loops, knobs):
        loops.output.store([0], loops.inputs[0].load([0]) * factors[knobs["way"]])

    relay.op.register(
        "test.edited",
        relation=lambda call: call.type("data"),
        compute=lambda data: te.compute(data.shape, lambda i: data[i]),
        pattern="opaque",
        template=relay.op.template(emit, knobs={"way": list(factors)}),
    )
    module, log = relay.IRModule.from_expr(relay.Call("test.edited", [relay.var("x", shape=(1,))])), tmp_path / "log"

    def factor_in_use():
        return relay.compile(module, tune_logs=[log])(np.ones(1, "float32")).item()

    logs.append(log, [verdict(module, {"way": "tuned"})])
    assert factor_in_use() == 2
    factors["tuned"] = 3
    assert factor_in_use() == 1
    logs.append(log, [verdict(module, {"way": "tuned"})])
    assert factor_in_use() == 3
