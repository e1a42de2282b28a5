"""Ways to spoil an exported folder, each with the reason that loading must give in every language."""

import json
import zlib

import pytest


def edit_manifest(folder, change):
    """As another build would have written it, with the right checksum."""
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    content = json.dumps(manifest).encode()
    (folder / "manifest.json").write_bytes(content)
    (folder / "manifest.crc32").write_text(f"{zlib.crc32(content):08x}\n")


def _rewrite(pattern, change):
    def spoil(folder):
        [path] = folder.glob(pattern)
        path.write_bytes(change(path.read_bytes()))

    return spoil


def _edit(change):
    return lambda folder: edit_manifest(folder, change)


def flip(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


FAULTS = [
    pytest.param(_rewrite("modules/*", flip), ".so is damaged", id="altered code"),
    pytest.param(_rewrite("modules/*", lambda code: code[:5000]), ".so is damaged", id="truncated code"),
    pytest.param(_rewrite("modules/*", lambda code: b""), ".so is damaged", id="emptied code"),
    pytest.param(_rewrite("weights.bin", lambda data: data + b"x"), "weights.bin is damaged", id="altered weights"),
    pytest.param(lambda folder: (folder / "weights.bin").unlink(), "weights.bin cannot be read", id="lost weights"),
    pytest.param(_rewrite("*.json", lambda text: text[:99]), "manifest.json is damaged", id="truncated manifest"),
    pytest.param(
        _rewrite("*.json", lambda text: text.replace(b"float32", b"float64")),
        "manifest.json is damaged",
        id="altered manifest",
    ),
    pytest.param(lambda folder: (folder / "manifest.json").unlink(), "manifest.json", id="lost manifest"),
    pytest.param(_rewrite("*.json", lambda text: b'{"product": "relay-ops", "format": 4}'), "format 4", id="newer"),
    pytest.param(_edit(lambda manifest: manifest.update(machine="s390x")), "code for s390x", id="other machine"),
    pytest.param(
        _edit(lambda manifest: manifest["targets"][0]["cpu_flags"].append("avx1024")),
        "cannot run on this CPU, which lacks avx1024",
        id="missing instructions",
    ),
]
