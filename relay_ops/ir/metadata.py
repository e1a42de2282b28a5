"""Writes the `#[metadata]` section of Relay's text format: constants, as a graph of TVM objects in JSON."""

import base64
import json
from collections.abc import Sequence

import numpy as np

from relay_ops.ir.ndarray import encode_array

CONSTANT = "relay.Constant"


def write_metadata(arrays: Sequence[np.ndarray]) -> str:
    """The section in which `meta[relay.Constant][n]` is `arrays[n]`. Nodes refer to each other by position."""
    any_device = {"device_type_int": "-1", "memory_scope": "4", "target": "0", "virtual_device_id": "-1"}
    nodes: list[dict[str, object]] = [
        {"type_key": ""},
        {"type_key": "Map", "keys": [CONSTANT], "data": [2]},
        {"type_key": "Array", "data": list(range(5, 5 + len(arrays)))},
        {"type_key": "VirtualDevice", "attrs": any_device},
        {"type_key": "runtime.String"},
    ]
    for index in range(len(arrays)):
        attrs = {"_checked_type_": "0", "data": str(index), "span": "0", "virtual_device_": "3"}
        nodes.append({"type_key": CONSTANT, "attrs": attrs})
    encoded = [base64.b64encode(encode_array(array)).decode() for array in arrays]
    return json.dumps({"root": 1, "nodes": nodes, "b64ndarrays": encoded, "attrs": {"tvm_version": "0.19.0"}}, indent=2)
