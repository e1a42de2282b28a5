import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from relay_ops.cli import conversions, main, run

DOUBLE = "def @main(%x: Tensor[(1, 3, ?, ?), float32]) { nn.upsampling(%x, scale_h=2, scale_w=2) }"
SIZES = {"a.png": (6, 8), "a.bmp": (5, 9), "b c.TIF": (7, 3), "d.gif": (4, 4), "deep/e.png": (1, 2)}


@pytest.fixture(autouse=True)
def _files(command):
    Path("m.relay").write_text(DOUBLE)
    Path("in/deep").mkdir(parents=True)
    for number, (name, size) in enumerate(SIZES.items()):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (*size, 3), "uint8")).save(f"in/{name}")
    Path("in/notes.txt").touch()
    Path("in/._a.png").touch()


def pixels(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def assert_doubled(folder, sources):
    assert {str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file()} == set(sources)
    for name, source in sources.items():
        assert_array_equal(pixels(f"{folder}/{name}"), pixels(f"in/{source}").repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize("most_around", [0, 100])
def test_a_folder_gives_a_folder_and_compiles_once(command, monkeypatch, most_around):
    monkeypatch.setattr(conversions, "_MAX_PIXELS_AROUND", most_around)
    compiled, real = [], run.compile
    monkeypatch.setattr(run, "compile", lambda *given, **named: compiled.append(given) or real(*given, **named))
    assert command("run m.relay -i in -o out/new") == ("out/new: the results of 4 files\n", "")
    assert_doubled("out/new", {"a.png": "a.png", "a.bmp": "a.bmp", "b c.TIF": "b c.TIF", "d.png": "d.gif"})
    assert len(compiled) == 1


def test_patterns_choose_the_files_and_their_names(command):
    command("run m.relay -i 'in/**/*' -o 'out/*_x2.png'")
    names = {"a.png_x2.png": "a.png", "a.bmp_x2.png": "a.bmp", "b c_x2.png": "b c.TIF", "d_x2.png": "d.gif"}
    assert_doubled("out", names | {"deep/e_x2.png": "deep/e.png"})
    command("run m.relay -i 'x=in/?.png' -o one")
    command("run m.relay -i in/a.bmp -o one")
    assert_doubled("one", {"a.png": "a.png", "a.bmp": "a.bmp"})


def test_no_output_takes_the_name_of_another(command):
    os.rename("in/deep/e.png", "in/a.bmp.png")
    command("run m.relay -i 'in/a*' -o 'out/*.png'")
    assert_doubled("out", {f"{name}.png": name for name in ("a.png", "a.bmp", "a.bmp.png")})


def test_a_bad_file_is_reported_and_the_others_go_on(capsys):
    Path("in/a.png").write_bytes(Path("in/a.png").read_bytes()[:70])
    os.symlink("nowhere", "in/c.jpg")
    np.save("in/c.npy", np.zeros(3))
    assert main(["run", "m.relay", "-i", "in", "-o", "out"]) == 1
    *errors, last = capsys.readouterr().err.splitlines()
    assert [error.split()[2].strip(":") for error in errors] == ["in/a.png", "in/c.jpg", "in/c.npy"]
    assert last == "relay-ops: error: 3 of 6 files failed"
    assert_doubled("out", {"a.bmp": "a.bmp", "b c.TIF": "b c.TIF", "d.png": "d.gif"})


def test_results_that_are_no_pictures_go_to_arrays(command):
    Path("m.relay").write_text("def @main(%x: Tensor[(?, ?, 3), uint8], %y: uint8) { (max(%x, axis=[0, 1]), %y) }")
    command("run m.relay -i x=in/deep -i y=7 -o out")
    with np.load("out/e.npz") as saved:
        assert [array.tolist() for array in saved.values()] == [pixels("in/deep/e.png").max((0, 1)).tolist(), 7]
    command("run m.relay -i x=in/deep -i y=7 -o '1=out/*.npy'")
    assert np.load("out/e.npy") == 7


def test_a_note_that_all_files_earn_is_summed_up(command):
    notes = command("run m.relay -i 'in/**' -o 'out/*.png' --output-range 0 0.5").err.splitlines()
    assert notes[3:] == ["relay-ops: note: and 2 more like that, on clipped values"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-i in -o in", "would overwrite a file that this command reads"),
        ("-i in -o 'in/deep/../*.bmp' -o '0=in/*.bmp'", "is given twice"),
        ("-i 'in/*.png' -o 'in/*.png'", "would overwrite"),
        ("-i in", "give --output one folder"),
        ("-i in -o out.png", "give --output one folder"),
        ("-i in -o 'out*/a.png'", "one * in the name"),
        ("-i in -o 'out/*.gif'", "must end in"),
        ("-i in -o m.relay/out", "m.relay/out cannot be written"),
        ("-i 'in/*.jpg' -o out", "matches no photo"),
        ("-i 'in/*/../a.png' -o out", "has .. after a wildcard"),
        ("-i in -o out --mean 1,2", "one per channel (3)"),
        ("-i in/a.png in/a.bmp -o out", "put a pattern in quotes"),
    ],
)
def test_what_is_wrong_for_all_is_refused_before_any_work(command, line, message):
    before = set(Path().rglob("*"))
    command(f"run m.relay {line}", fails=message)
    assert set(Path().rglob("*")) == before


def test_a_folder_may_be_named_by_a_year_and_its_unread_photos_are_noted(command):
    os.rename("in/deep", "2024")
    Path("2024/f.HEIC").touch()
    printed = command("run m.relay -i 2024 -o out")
    assert printed.err == "relay-ops: note: 2024 holds 1 of a format that is not read, such as f.HEIC\n"
    command("run m.relay -i in/d.gif -o out/")
    assert sorted(os.listdir("out")) == ["d.png", "e.png"]
