import json
import math
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import pytest

import relay_ops as relay
from relay_ops.cli import main
from relay_ops.schedules.tuning.records import to_line
from relay_ops.store import logs
from tests.stored import FORMATS
from tests.tuning.support import resize

SAMPLE = FORMATS / "log-1.jsonl"
LINES = SAMPLE.read_text().splitlines(keepends=True)
AUTOTVM = '{"input": ["llvm", "conv2d_NCHWc.x86", [], {}], "config": {"index": 3}, "result": [[0.1], 0, 1, 2]}\n'


def test_the_first_format_reads_and_is_still_what_is_written():
    records = logs.read_log(SAMPLE).records
    assert [(record.best, record.cost) for record in records] == [(False, 2), (False, math.inf), (True, 1)]
    assert records[2].workload.shapes[0] == (1, 8, None, None)
    assert list(map(to_line, records)) == LINES


def test_its_optional_fields():
    trial, verdict = logs.read_log(sample := FORMATS / "log-1-optional.jsonl").records
    assert (list(trial.changes.values()), trial.exact_only, verdict.exact_only) == ([["direct", 1]], False, True)
    assert to_line(trial) + to_line(verdict) == sample.read_text()


def test_a_log_as_an_editor_saves_it(tmp_path):
    (tmp_path / "log").write_bytes(b"\xef\xbb\xbf" + "\r\n\r\n".join(map(str.strip, LINES)).encode())
    assert logs.read_log(tmp_path / "log") == logs.read_log(SAMPLE)


@pytest.mark.parametrize(
    "damage",
    [LINES[0][:50], "[1]", "[" * 100_000, "\udcff\udcfe"]
    + [
        json.dumps({**json.loads(LINES[0]), **change})
        for change in ({"shapes": [[-1]]}, {"shapes": []}, {"seconds": math.nan}, {"knobs": []}, {"time": 10**400})
    ]
    + [json.dumps({**json.loads(LINES[0]), **change}) for change in ({"changes": {"tile": 1}}, {"exact_only": 1})],
    ids=range(11),
)
def test_a_damaged_line_is_skipped_by_its_number(tmp_path, damage):
    (tmp_path / "log").write_text(f"{LINES[0]}{damage}\n{LINES[1]}", errors="surrogateescape")
    with pytest.warns(UserWarning, match="line 2 is skipped"):
        assert len(logs.read_log(tmp_path / "log").records) == 2


def test_appending_after_a_torn_line_loses_only_that_line(tmp_path):
    log, records = tmp_path / "log", logs.read_log(SAMPLE).records
    log.write_text(LINES[0][:5])
    with pytest.warns(UserWarning, match="line 1"):
        logs.read_for_writing(log)
    logs.append(log, records)
    with pytest.warns(UserWarning, match="line 1"):
        assert logs.read_log(log).records == records


def test_an_autotvm_log_is_named_once(tmp_path):
    (tmp_path / "log").write_text(AUTOTVM * 3)
    with pytest.warns(UserWarning, match="AutoTVM") as caught:
        assert logs.read_log(tmp_path / "log").records == []
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [(AUTOTVM, "AutoTVM"), ("def @main() {}", "not a tuning log"), ('{\n "a": 1\n}\n', "not a tuning log")],
)
def test_other_files_are_never_appended_to(tmp_path, content, message):
    (tmp_path / "log").write_text(content)
    with pytest.raises(relay.Error, match=message):
        relay.tune(resize((1, 1, 1, 1), (2, 2)), {"x": [[[[0.0]]]]}, log=tmp_path / "log")
    assert (tmp_path / "log").read_text() == content


def test_merge_and_shrink(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trial, failure, generic = logs.read_log(SAMPLE).records
    old, new = (replace(trial, best=True, knobs={"tile": tile}, time=2e9 + tile) for tile in (1, 2))
    logs.append("a", [trial, new])
    logs.append("b", [trial, failure, generic, old])
    assert main(["logs", "merge", "a", "b", "-o", "c"]) == 0
    assert logs.read_log("c").records == [trial, failure, generic, new]
    assert main(["logs", "shrink", "a", "-o", "b"]) == 1
    assert "b exists" in capsys.readouterr().err
    assert main(["logs", "shrink", "c", "-o", "c"]) == 0
    assert logs.read_log("c").records == [generic, new]


def test_between_logs_the_greater_gain_stands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    verdict = replace(logs.read_log(SAMPLE).records[0], best=True, default_seconds=1.0)
    thorough, hasty = replace(verdict, seconds=0.5), replace(verdict, seconds=1.0, knobs={}, time=2e9)
    logs.append("a", [thorough])
    logs.append("b", [hasty])
    assert main(["logs", "shrink", "a", "b", "-o", "c"]) == 0
    assert logs.read_log("c").records == [thorough]


def test_an_append_that_waited_for_a_rewrite_goes_to_the_new_file(tmp_path):
    trial, failure, _ = logs.read_log(SAMPLE).records
    with ThreadPoolExecutor(1) as pool, logs.locked(tmp_path / "log"):
        waiting = pool.submit(logs.append, tmp_path / "log", [failure])
        assert not wait([waiting], timeout=0.2).done
        logs.rewrite(tmp_path / "log", logs.Log([trial]))
    assert logs.read_log(tmp_path / "log").records == [trial, failure]


def test_shrinking_keeps_unfinished_tasks_and_later_formats(tmp_path, capsys):
    log = tmp_path / "log"
    log.write_text(LINES[0] + '{"format": 2}\n')
    assert main(["logs", "shrink", str(log), "-o", str(log)]) == 0
    assert "later release" in capsys.readouterr().err
    assert log.read_text() == LINES[0] + '{"format": 2}\n'
