import importlib.metadata

import relay_ops as relay


def test_the_command_the_package_and_its_metadata_give_one_version(command):
    assert command("--version").out == f"relay-ops {relay.__version__}\n"
    assert importlib.metadata.version("relay-ops") == relay.__version__
