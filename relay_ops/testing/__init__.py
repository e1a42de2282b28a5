"""Helpers for tests of programs and passes, and well-known networks with random weights, as in Relay."""

from relay_ops.testing import (
    dcgan,
    densenet,
    dqn,
    inception_v3,
    init,
    layers,
    lstm,
    mlp,
    mobilenet,
    resnet,
    resnet_3d,
    squeezenet,
    synthetic,
    vgg,
)
from relay_ops.testing.helpers import count_ops, rand, run_infer_type, run_opt_pass
from relay_ops.testing.init import create_workload

__all__ = [
    "count_ops",
    "create_workload",
    "dcgan",
    "densenet",
    "dqn",
    "inception_v3",
    "init",
    "layers",
    "lstm",
    "mlp",
    "mobilenet",
    "rand",
    "resnet",
    "resnet_3d",
    "run_infer_type",
    "run_opt_pass",
    "squeezenet",
    "synthetic",
    "vgg",
]
