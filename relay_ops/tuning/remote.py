"""Devices that are registered with TVM's RPC tracker. The functions that reach them run in a worker."""

from __future__ import annotations

import functools
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relay_ops.codegen.choices import cpu_model, gpu_device
from relay_ops.codegen.cuda.toolkit import support_library
from relay_ops.errors import BuildError, InputError
from relay_ops.runtime.cpu import flags_in
from relay_ops.runtime.gpu import DEFAULT_STREAM, Card
from relay_ops.schedules.cpu.isa import runnable_with
from relay_ops.schedules.machine import PORTABLE
from relay_ops.schedules.tuning.records import Device
from relay_ops.store.cache import Cache
from relay_ops.tuning.building import build_functions
from relay_ops.tuning.gpu_timing import GpuSite
from relay_ops.tuning.timing import Contest, Site, hold

_CONNECT_SECONDS = 5
# How long a key may have no device before the session gives up. A server takes this long to start again.
_ABSENCE_SECONDS = 5
_CPUINFO_BYTES = 8192


@dataclass(frozen=True)
class Tracker:
    host: str
    port: int
    key: str

    @staticmethod
    def parse(address: object, key: object) -> Tracker:
        """`address` is HOST:PORT, or a pair of them."""
        text = f"{address[0]}:{address[1]}" if isinstance(address, tuple) and len(address) == 2 else str(address)
        host, _, port = text.rpartition(":")
        if not host or not (port.isascii() and port.isdecimal() and len(port) <= 5) or not 0 < int(port) < 65536:
            raise InputError(f"the tracker is {address!r}; it must be HOST:PORT, such as 127.0.0.1:9190")
        if not isinstance(key, str) or not key:
            raise InputError("a tracker needs a key: the one that its servers were started with")
        return Tracker(host.strip("[]"), int(port), key)

    def __str__(self) -> str:
        return f"the tracker at {self.host}:{self.port}"


def _connect(tracker: Tracker) -> Any:
    from tvm import rpc

    try:
        # TVM would retry a refused connection for a minute.
        socket.create_connection((tracker.host, tracker.port), _CONNECT_SECONDS).close()
        return rpc.connect_tracker(tracker.host, tracker.port)
    except (OSError, RuntimeError, UnicodeError) as error:
        raise BuildError(f"{tracker} cannot be reached: {error}") from None


def count_devices(tracker: Tracker) -> int:
    """At least one, for which it waits a little."""
    connection, end = _connect(tracker), time.monotonic() + _ABSENCE_SECONDS
    while True:
        keys = [server["key"].removeprefix("server:") for server in connection.summary()["server_info"]]
        if tracker.key in keys:
            return keys.count(tracker.key)
        if time.monotonic() > end:
            raise BuildError(f"{tracker} has no device with key {tracker.key!r}; its keys are {sorted(set(keys))}")
        time.sleep(0.2)


@functools.cache
def _probe(folder: Path) -> Path:
    """A library for any CPU that reads the start of /proc/cpuinfo, and returns `TVM_NUM_THREADS` or else the cores.

    RPC has no call for the first. Its call for the second starts TVM's thread pool, which would spin beside ours.
    """
    from tvm import ir, tirx

    from relay_ops.codegen.dltensor import data_of
    from relay_ops.schedules.loops.builder import Builder, pointer_type
    from relay_ops.topi.arithmetic import index

    builder, tensor = Builder(), tirx.Var("tensor", "handle")
    with builder.block() as body:
        file = builder.let(tirx.call_extern(pointer_type("int8"), "fopen", "/proc/cpuinfo", "r"))
        with builder.when(tirx.Not(tirx.isnullptr(file))):
            text = data_of(builder, tensor, "uint8").address()
            builder.emit(tirx.call_extern("int64", "fread", text, index(1), index(_CPUINFO_BYTES), file))
            builder.emit(tirx.call_extern("int32", "fclose", file))
        setting = builder.let(tirx.call_extern(pointer_type("int8"), "getenv", "TVM_NUM_THREADS"))
        with builder.when(tirx.isnullptr(setting)):
            builder.emit(tirx.Return(tirx.call_extern("int32", "get_nprocs")))
        builder.emit(tirx.Return(tirx.call_extern("int32", "atoi", setting)))
    function = tirx.PrimFunc([tensor], body[0], ir.PrimType("int32")).with_attr("global_symbol", "cpuinfo")
    return build_functions({ir.GlobalVar("cpuinfo"): function}, PORTABLE, folder)


def _request(tracker: Tracker, seconds: float) -> Any:
    """A session with the next free device, which is given back afterwards. Its server ends a hang after `seconds`."""
    count_devices(tracker)
    return _connect(tracker).request(tracker.key, session_timeout=seconds)


def _loader(session: Any) -> Callable[[Path], Any]:
    @functools.cache
    def load(library: Path) -> Any:
        session.upload(str(library))
        return session.load_module(library.name)

    return load


def _unlike(tracker: Tracker, first: object, other: object) -> BuildError:
    return BuildError(f"the devices with key {tracker.key!r} differ: {first} and {other}; give each kind a key")


def _identify(session: Any, probe: Path) -> list[Device]:
    import tvm

    text = tvm.runtime.tensor(np.zeros(_CPUINFO_BYTES, "uint8"), session.cpu())
    threads = max(_loader(session)(probe)["cpuinfo"](text), 1)
    cpuinfo = text.numpy().tobytes().rstrip(b"\0").decode(errors="replace")
    flags = flags_in(cpuinfo.splitlines())
    return [Device(name, cpu_model(cpuinfo), threads) for name in runnable_with(flags)]


def identify(tracker: Tracker, folder: Path, seconds: float) -> list[Device]:
    """One of the devices, once for each target that it can run, the fastest first."""
    probe = _probe(folder)
    return _identify(_request(tracker, seconds), probe)


def hold_there(contest: Contest, tracker: Tracker, device: Device, folder: Path, seconds: float) -> np.ndarray:
    probe = _probe(folder)
    session = _request(tracker, seconds)
    if device not in (found := _identify(session, probe)):
        raise _unlike(tracker, device, found[0])
    return hold(contest, Site(_loader(session), session.cpu(), device.threads))


def _open_gpu(tracker: Tracker, seconds: float) -> tuple[Any, Any, Card]:
    """A session with the next free device, the support library there, and its first GPU."""
    support = support_library(Cache())
    session = _request(tracker, seconds)
    session.upload(bytearray(support.code), support.name)
    library = session.load_module(support.name)
    return session, library, Card(0, str(library["cuda_name"](0)), library["cuda_arch"](0), library["cuda_memory"](0))


def identify_gpu(tracker: Tracker, seconds: float) -> Card:
    return _open_gpu(tracker, seconds)[2]


def hold_on_gpu_there(contest: Contest, tracker: Tracker, device: Device, seconds: float) -> np.ndarray:
    """The server has a new process for each session, so a fault on its GPU ends with this one."""
    import tvm

    session, support, card = _open_gpu(tracker, seconds)
    if gpu_device(device.target, card.name) != device:
        raise _unlike(tracker, device.cpu, card.name)
    support["cuda_enter"](0, DEFAULT_STREAM, None)
    near = functools.partial(tvm.runtime.tensor, device=session.cpu())
    return hold(contest, GpuSite(_loader(session), support, near))
