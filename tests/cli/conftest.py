import shlex

import pytest

from relay_ops.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `relay-ops` in an empty folder, and returns what it printed. With `fails`, expects that one error line."""
    monkeypatch.chdir(tmp_path)

    def run(line, fails=None):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        if fails is None:
            assert status == 0, printed.err
        else:
            [message] = printed.err.splitlines()
            assert status != 0
            assert message.startswith("relay-ops: error: ")
            assert fails in message
        return printed

    return run
