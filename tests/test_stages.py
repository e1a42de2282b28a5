import os
import pty
import select
import sys
import time

import pytest

import relay_ops as relay
from relay_ops import stages


@pytest.fixture
def terminal(monkeypatch):
    """Gives the stream, and what reads the screen's side until some text has come."""
    monkeypatch.setenv("TERM", "xterm")
    screen, line = pty.openpty()

    def read_until(text):
        seen = ""
        while text not in seen and select.select([screen], [], [], 60)[0]:
            seen += os.read(screen, 4096).decode()
        return seen

    with open(line, "w") as stream:
        yield stream, read_until
    os.close(screen)


def test_a_long_stage_shows_its_parts_and_is_erased(terminal, monkeypatch):
    stream, read_until = terminal
    monkeypatch.setattr(sys, "stderr", stream)
    with stages.stage("quick"):
        pass
    monkeypatch.setattr(stages, "_DELAY_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt), stages.stage("compiling"), stages.stage("generating code") as report:
        report("kernel 1 of 2")
        assert "quick" not in (seen := read_until("1 of 2")) and " s: compiling: kernel 1 of 2" in seen
        raise KeyboardInterrupt
    print("next", file=stream, flush=True)
    assert "\r\x1b[Knext" in read_until("next")


def test_nothing_shows_off_a_terminal(capfd, monkeypatch):
    monkeypatch.setattr(stages, "_DELAY_SECONDS", 0)
    with stages.stage("compiling"):
        time.sleep(0.2)
    assert capfd.readouterr() == ("", "")


def test_every_part_of_a_compile_is_a_stage(terminal, monkeypatch, tmp_path):
    titles = []

    class Noting(list):
        def append(self, title):
            titles.append(title)
            super().append(title)

        def __setitem__(self, depth, title):
            titles.append(title)

    monkeypatch.setattr(sys, "stderr", terminal[0])
    monkeypatch.setattr(stages, "_titles", Noting())
    monkeypatch.setattr(stages, "_DELAY_SECONDS", 600)
    monkeypatch.setenv("RELAY_OPS_CACHE", str(tmp_path / "cache"))
    (tmp_path / "m.relay").write_text("def @main(%x: Tensor[(4), float32]) { exp(%x) }")
    relay.compile(relay.load(tmp_path / "m.relay"), "llvm")
    long_parts = {"importing", "optimising", "planning", "portable kernel 1 of 1", "linking", "packing weights"}
    assert long_parts <= set(titles)
