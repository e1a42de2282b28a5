"""Tune a network's convolutions with AutoTVM's calls. With `tvm` for `relay_ops.classic`, this runs on TVM 0.19."""

import numpy as np

import relay_ops.classic as tvm
from relay_ops.classic import autotvm, relay
from relay_ops.classic.autotvm.tuner import RandomTuner
from relay_ops.classic.contrib import graph_executor

TARGET = "llvm"
TRIALS = 3  # A real search takes a hundred or so for each task, with XGBTuner.
SHAPE = (1, 16, 28, 28)


def network():
    data = relay.var("data", shape=SHAPE)
    features = relay.nn.relu(relay.nn.conv2d(data, relay.var("filters"), channels=32, kernel_size=(3, 3), padding=1))
    mod = relay.transform.InferType()(tvm.IRModule.from_expr(relay.nn.global_avg_pool2d(features)))
    return mod, {"filters": np.random.default_rng(0).normal(size=(32, 16, 3, 3)).astype("float32")}


def tune(mod, params):
    tasks = autotvm.task.extract_from_program(mod["main"], params, TARGET, ops=(relay.op.get("nn.conv2d"),))
    measure = autotvm.measure_option(autotvm.LocalBuilder(), autotvm.LocalRunner(number=4, repeat=1))
    for number, task in enumerate(tasks, 1):
        trials = min(TRIALS, len(task.config_space))
        progress = autotvm.callback.progress_bar(trials, prefix=f"[Task {number}/{len(tasks)}] ")
        RandomTuner(task).tune(trials, measure, callbacks=[progress, autotvm.callback.log_to_file("trials.log")])
    autotvm.record.pick_best("trials.log", "best.log")


def run(name, mod, params):
    with tvm.transform.PassContext(opt_level=3):
        lib = relay.build(mod, target=TARGET, params=params)
    module = graph_executor.GraphModule(lib["default"](tvm.cpu()))
    module.run(data=np.random.default_rng(1).random(SHAPE, "float32"))
    print(f"{name}: {1000 * module.benchmark(tvm.cpu(), number=20).median:.3f} ms")
    return module.get_output(0).numpy()


if __name__ == "__main__":
    mod, params = network()
    tune(mod, params)
    untuned = run("Untuned", mod, params)
    with autotvm.apply_history_best("best.log"):
        np.testing.assert_allclose(run("Tuned", mod, params), untuned, atol=1e-4)
