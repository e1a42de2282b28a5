"""The emulator passes a schedule, and fails it once a guard, a barrier or an alignment is gone."""

import pytest

import relay_ops as relay
from relay_ops.schedules.cuda.launch import Thread
from relay_ops.store import cache
from tests import emulator
from tests.support import free_like, random_data

DATA = random_data((3, 1001), "uint8")
ROWS = relay.max(free_like(DATA), axis=1)
BYTES = free_like(DATA) + relay.const(1, "uint8")


def without_the_guard_of_the_tail(patch):
    write = Thread.write
    patch.setattr(Thread, "write", lambda self, to, values, count, valid: write(self, to, values, count, valid=count))


def without_alignment(patch):
    patch.setattr(Thread, "write", lambda self, to, values, count, valid: self.move(to + 1, values, count))


def without_barriers(patch):
    patch.setattr(Thread, "barrier", lambda self: None)


def with_a_barrier_for_some(patch):
    barrier = Thread.barrier

    def for_some(self):
        with self.builder.when(self.number < self.count - 1):
            barrier(self)

    patch.setattr(Thread, "barrier", for_some)


def plain(kernel, knobs):
    return None


@pytest.mark.parametrize(
    ("expr", "spoil", "reason"),
    [
        (BYTES, without_the_guard_of_the_tail, "out of bounds: .* writes 4 bytes at 3000 of the 3003"),
        (ROWS, without_barriers, "a race"),
        (ROWS, with_a_barrier_for_some, "do not reach the same barrier"),
        (BYTES, without_alignment, "misaligned"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_spoiled_schedule_fails(monkeypatch, expr, spoil, reason):
    emulator.check(expr, [(DATA,)], choose=plain)
    spoil(monkeypatch)
    toolchain = f"{cache._toolchain()} {spoil.__name__}"
    monkeypatch.setattr(cache, "_toolchain", lambda: toolchain)
    with pytest.raises(relay.Error, match=reason):
        emulator.compile_with(expr, "cuda", plain)(DATA)
