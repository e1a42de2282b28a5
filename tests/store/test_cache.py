import errno
import os
import shutil
import tempfile
import types
import warnings

import pytest

import relay_ops as relay
from relay_ops.codegen.choices import Choices
from relay_ops.compiler.job import Job
from relay_ops.compiler.program import Program
from relay_ops.schedules.machine import MACHINES
from relay_ops.store import cache as store
from relay_ops.store import files
from relay_ops.store.cache import Cache, make_key
from tests.runtime.faults import flip
from tests.runtime.serving import check, finish, image, start, upscale

A, B, C, D = (make_key(name=name) for name in "abcd")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAY_OPS_CACHE", str(tmp_path / "missing" / "cache"))
    return Cache()


def test_entries_are_private_and_listed_by_last_use(cache):
    assert (cache.read(A), cache.entries()) == (None, [])
    cache.write(A, b"one\ntwo", "first\nentry")
    cache.write(B, b"", "second")
    assert cache.read(A) == b"one\ntwo"
    assert [entry.label for entry in cache.entries()] == ["first entry", "second"]
    assert {path.stat().st_mode & 0o077 for path in [cache.folder, *cache.folder.iterdir()]} == {0}


def test_the_least_recently_used_entry_goes_first(cache):
    cache.limit = 3500
    for key in (A, B, C):
        cache.write(key, bytes(1000))
    cache.read(A)
    cache.write(D, bytes(1000))
    assert [entry.path.name for entry in cache.entries()] == [D, A, C]
    cache.write(B, bytes(4000))
    assert len(cache.entries()) == 3


def test_the_folder_never_passes_its_limit(cache, monkeypatch):
    monkeypatch.setenv("RELAY_OPS_CACHE_LIMIT", "20000")
    cache = Cache()
    for number in range(200):
        cache.write(make_key(name=str(number)), bytes(number * 37 % 700))
        assert sum(path.stat().st_size for path in cache.folder.iterdir()) <= 20000
    assert sum(entry.size for entry in cache.entries()) > 17000
    monkeypatch.setenv("RELAY_OPS_CACHE_LIMIT", "1G")
    with pytest.raises(relay.Error, match="RELAY_OPS_CACHE_LIMIT is '1G'"):
        Cache()


def test_clearing_spares_the_user_s_files_and_builds_under_way(cache):
    cache.write(A, b"code")
    for name in (".relay-ops-partial-abandons", "partial-thesis"):
        (cache.folder / name).mkdir()
        (cache.folder / name / "file").touch()
    with cache.scratch() as under_way:
        cache.clear()
        assert sorted(os.listdir(cache.folder)) == [under_way.name, "partial-thesis"]


def test_an_entry_under_another_key_or_that_others_can_write_is_a_miss(cache):
    cache.write(A, b"code")
    shutil.copy(cache.folder / A, cache.folder / B)
    (cache.folder / A).chmod(0o666)
    with pytest.warns(UserWarning, match="damaged"):
        assert (cache.read(A), cache.read(B)) == (None, None)


def test_an_open_folder_is_closed_if_it_is_the_cache_s_alone_and_else_not_used(cache):
    cache.write(A, b"code")
    cache.folder.chmod(0o777)
    assert cache.read(A) == b"code"
    assert cache.folder.stat().st_mode & 0o777 == 0o700
    (cache.folder / "notes").touch()
    cache.folder.chmod(0o777)
    with pytest.warns(UserWarning, match="another user can write") as caught:
        assert cache.read(A) is None
        cache.write(B, b"code")
    assert len(caught) == 1
    assert (cache.folder.stat().st_mode & 0o777, len(cache.entries())) == (0o777, 1)


def test_another_user_s_folder_is_not_used(cache, monkeypatch):
    cache.write(A, b"code")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(UserWarning, match="another user"):
        assert cache.read(A) is None


@pytest.mark.parametrize("damage", [flip, lambda code: code[:-1], lambda code: b""], ids=["altered", "cut", "emptied"])
def test_damaged_modules_and_kernels_are_rebuilt(cache, damage):
    relay.compile(upscale())
    for entry in cache.entries():
        entry.path.chmod(0o600)
        entry.path.write_bytes(damage(entry.path.read_bytes()))
    with pytest.warns(UserWarning, match="damaged"):
        model = relay.compile(upscale())
    check(model, 4, 5, 2)
    assert (model.stats.builds, relay.compile(upscale()).stats.loads) == (1, 1)


@pytest.mark.parametrize("fault", ["full", "read-only", "under a file"])
def test_a_folder_that_cannot_be_written_costs_one_warning(cache, monkeypatch, fault):
    def refuse_in_cache(make):
        def attempt(*arguments, **options):
            if cache.folder in (*arguments, options.get("dir")):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))
            return make(*arguments, **options)

        return attempt

    if fault == "full":
        usage = shutil.disk_usage
        monkeypatch.setattr(files, "open", lambda path, mode, opener: open("/dev/full", mode), raising=False)  # noqa: SIM115
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage("/proc" if path == cache.folder else path))
    elif fault == "read-only":  # Permissions would not stop root.
        monkeypatch.setattr(tempfile, "mkdtemp", refuse_in_cache(tempfile.mkdtemp))
    else:
        cache.folder.parent.touch()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check(relay.compile(upscale()), 4, 5, 2)
    assert ["cannot be written" in str(warning.message) for warning in caught if warning.category is UserWarning] == [1]
    assert not list(cache.folder.glob("*"))


def test_no_temporary_folder_is_needed_and_the_cache_may_vanish(cache, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(cache.folder.parent / "absent"))
    model = relay.compile(upscale(), specialize=False)
    shutil.rmtree(cache.folder)
    model.specialize([image(4, 5), 2])
    check(model, 4, 5, 2)
    assert (model.stats.hits, len(cache.entries())) == (1, 2)


def test_with_no_space_anywhere_a_build_says_so(cache, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: types.SimpleNamespace(free=4096))
    with pytest.raises(relay.Error, match="writable space"):
        relay.compile(upscale())


def test_a_kill_while_publishing_leaves_no_entry_and_its_leftovers_are_swept(cache):
    process = start("os.replace = lambda *paths: (print(flush=True), sys.stdin.read())\nrelay.compile(module)")
    with process:
        assert process.stdout.readline() == "\n"
        process.kill()
    assert [entry.label for entry in cache.entries()] == ["import of upscale.relay"]
    assert len(os.listdir(cache.folder)) == 2  # with the draft
    check(relay.compile(upscale()), 4, 5, 2)
    assert len(os.listdir(cache.folder)) == len(cache.entries()) == 4  # with the program, its kernel and its module


def test_processes_that_race_on_an_empty_cache_all_get_right_results(cache):
    code = """
        model = relay.compile(module, specialize=False)
        for size in (3, 4):
            model.specialize([np.ones((1, 1, size, 5), "float32"), 2])
            check(model, size, 5, 2)
        print(model.stats.hits)
    """
    assert list(map(finish, [start(code) for _ in range(3)])) == ["2"] * 3
    assert len(os.listdir(cache.folder)) == 8
    assert all(cache.read(entry.path.name) for entry in cache.entries())


def test_the_key_holds_what_changes_the_code_and_nothing_else(monkeypatch):
    def key(weight=1.0, local="a", target="portable", width=2):
        text = f"def @main(%x: Tensor[(?, {width}), float32]) {{ let %{local} = add(%x, {weight}f); %{local} }}"
        module = relay.parse(f'#[version = "0.0.5"]\n{text}')
        return Job(Program.of(module, MACHINES[target]), Choices(MACHINES[target]), Cache()).key

    keys = [key(), key(weight=2.0), key(target="x86-avx2"), key(width=3)]
    monkeypatch.setenv("RELAY_OPS_CACHE", "/elsewhere")
    assert key(local="b") == keys[0]
    monkeypatch.setattr(store, "_toolchain", lambda: "another release")
    assert len({*keys, key()}) == 5
