"""An export that is killed, at every step."""

import json
import os
import shutil

import pytest

import relay_ops as relay
from relay_ops.export import publish
from relay_ops.runtime.manifest import MANIFEST, MANIFEST_CHECKSUM, PRODUCT, checksum
from tests.killing import killed_at_each_step


def export_of(name):
    files = {"weights.bin": name.encode(), f"modules/{name}/code.so": b"code"}
    record = json.dumps({"product": PRODUCT, "checksums": {file: checksum(files[file]) for file in files}}).encode()
    return files | {MANIFEST: record, MANIFEST_CHECKSUM: checksum(record).encode()}


OLD, KILLED, NEXT = map(export_of, ("old", "killed", "next"))


def visible(folder):
    found = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in found.items() if not name.startswith(".")}


@pytest.mark.parametrize("start", ["new", "empty", "earlier", "earlier, with no exchange"])
def test_a_kill_loses_nothing_and_blocks_nothing(tmp_path, monkeypatch, start):
    folder, outcomes = tmp_path / "deploy", set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    if "no exchange" in start:
        monkeypatch.setattr(publish, "_exchange", lambda a, b: False)

    def set_up():
        if start == "empty":
            folder.mkdir()
        elif start != "new":
            publish.publish(folder, OLD)

    set_up()
    for _ in killed_at_each_step(lambda: publish.publish(folder, KILLED)):
        if "no exchange" in start:
            publish.sweep(tmp_path)
            publish.destination(folder)
        outcomes.add(whole := visible(folder) == KILLED)
        if not whole and start == "empty":
            assert not (folder / MANIFEST).exists()
        elif not whole:
            assert visible(folder) == ({} if start == "new" else OLD)
        publish.publish(publish.destination(folder), NEXT)
        assert visible(folder) == NEXT
        assert os.listdir(tmp_path) == ["deploy"]
        assert sorted(os.listdir(folder)) == [MANIFEST_CHECKSUM, MANIFEST, "modules", "weights.bin"]
        assert os.listdir(folder / "modules") == ["next"]
        shutil.rmtree(folder)
        set_up()
    assert outcomes == {False, True}


def test_a_file_of_the_user_s_is_not_taken_for_an_unfinished_export_s(tmp_path):
    (tmp_path / publish._UNFINISHED).write_bytes(KILLED[MANIFEST])
    (tmp_path / "weights.bin").write_text("mine")
    with pytest.raises(relay.Error, match=r"holds weights\.bin"):
        publish.publish(tmp_path, NEXT)


@pytest.mark.parametrize("name", ["__pycache__/notes.txt", "lost+found/notes.txt", ".relay-ops-partial-thesis/a"])
def test_no_folder_hides_a_file_of_the_user_s(tmp_path, name):
    publish.publish(folder := tmp_path / "deploy", OLD)
    (folder / name).parent.mkdir()
    (folder / name).touch()
    with pytest.raises(relay.Error, match="did not export"):
        publish.publish(folder, NEXT)
