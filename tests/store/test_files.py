import errno
import os
import resource
from pathlib import Path

import pytest

import relay_ops as relay
from relay_ops.store import files, logs
from tests.killing import killed_at_each_step
from tests.stored import FORMATS

A, B, C = map(Path, "abc")


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    A.write_bytes(b"old a")
    C.write_bytes(b"old c")


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.fixture
def small_disk():
    """Calls a function while no file may pass 4096 bytes."""

    def call(function, *arguments):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, before[1]))
        try:
            function(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return call


def test_permissions_and_links_are_kept():
    A.chmod(0o640)
    B.symlink_to("a")
    Path("dangling").symlink_to("made")
    files.write_files({B: b"new", Path("dangling"): b"too", Path("n" * 255): b""})
    assert (A.read_bytes(), A.stat().st_mode & 0o777, os.readlink(B)) == (b"new", 0o640, "a")
    assert (Path("made").read_bytes(), Path("made").stat().st_mode) == (b"too", C.stat().st_mode)


def test_a_pipe_is_written_to_and_not_replaced():
    reading, writing = os.pipe()
    B.symlink_to(f"/dev/fd/{writing}")
    with open(reading, "rb", 0) as pipe, open(writing, "wb"):
        files.write_files({B: b"streamed"})
        assert pipe.read(99) == b"streamed" and B.is_symlink()


def test_one_file_that_does_not_fit_leaves_all_as_they_were(small_disk):
    with pytest.raises(relay.Error, match="c cannot be written: File too large"):
        small_disk(files.write_files, {A: b"new", B: b"new", C: bytes(5000)})
    assert contents() == {"a": b"old a", "c": b"old c"}


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.EBUSY, "")], ids=["Ctrl-C", "mount point"])
def test_a_failure_of_the_last_rename_takes_back_the_others(monkeypatch, fault):
    def replace(source, target, rename=os.replace):
        if (source.name, target.name) == ("new", "c"):
            raise fault
        rename(source, target)

    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises((KeyboardInterrupt, relay.Error)):
        files.write_files({A: b"new", B: b"new", C: b"new"})
    assert contents() == {"a": b"old a", "c": b"old c"}


def test_a_kill_leaves_a_whole_file_and_the_next_write_sweeps_up():
    seen = set()
    for _ in killed_at_each_step(lambda: files.write_files({A: b"new a"})):
        seen.add(A.read_bytes())
        files.write_files({A: b"old a"})
        assert contents() == {"a": b"old a", "c": b"old c"}
    assert seen == {b"old a", b"new a"}


def test_a_draft_in_use_is_not_swept():
    with files.drafting(Path()) as scratch:
        files.sweep(Path())
        assert scratch.is_dir()


def test_a_read_only_file_is_not_replaced(monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != A)  # Permissions would not stop root.
    with pytest.raises(relay.Error, match="read-only"):
        files.write_files({A: b"new"})


def test_a_failed_append_leaves_no_part_of_a_record(small_disk):
    records = logs.read_log(FORMATS / "log-1.jsonl").records
    logs.append(B, records[:1])
    before = B.read_bytes()
    with pytest.raises(relay.Error, match="too large"):
        small_disk(logs.append, B, records * 20)
    assert B.read_bytes() == before
