"""Helpers for tests of programs and passes, and well-known networks with random weights, as in Relay."""

from relay_ops.testing import dcgan as dcgan
from relay_ops.testing import densenet as densenet
from relay_ops.testing import dqn as dqn
from relay_ops.testing import inception_v3 as inception_v3
from relay_ops.testing import init as init
from relay_ops.testing import layers as layers
from relay_ops.testing import lstm as lstm
from relay_ops.testing import mlp as mlp
from relay_ops.testing import mobilenet as mobilenet
from relay_ops.testing import resnet as resnet
from relay_ops.testing import resnet_3d as resnet_3d
from relay_ops.testing import squeezenet as squeezenet
from relay_ops.testing import synthetic as synthetic
from relay_ops.testing import vgg as vgg
from relay_ops.testing.helpers import count_ops, rand, run_infer_type, run_opt_pass
from relay_ops.testing.init import create_workload

__all__ = ["count_ops", "create_workload", "rand", "run_infer_type", "run_opt_pass"]
