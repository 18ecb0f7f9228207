import json

import pytest

from beliefjax.app.cli import run


class Program:
    """The command line, run in this process and in an empty folder."""

    def __init__(self, capture):
        self._capture = capture

    def __call__(self, line, status=0):
        found = run(line.split() if isinstance(line, str) else list(map(str, line)))
        printed = self._capture.readouterr()
        assert found == status, printed.err
        return printed

    def json(self, line):
        return json.loads(self(f"{line} --json").out, parse_constant=pytest.fail)

    def refusal(self, line):
        printed = self(line, status=2)
        assert printed.out == ""
        return printed.err


@pytest.fixture
def program(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Program(capsys)
