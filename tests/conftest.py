import itertools
import json
import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from beliefjax.app.cli import run

jax.config.update("jax_enable_x64", True)
settings.register_profile("quick", max_examples=15, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
_tests_run = itertools.count(1)


@pytest.fixture(autouse=True)
def _bounded_memory():
    """Compiled kernels would otherwise pile up to several GiB."""
    yield
    if next(_tests_run) % 64 == 0:
        jax.clear_caches()


@pytest.fixture
def single():
    """JAX as it is by default, with no float64 at all."""
    with jax.enable_x64(False):
        yield


@pytest.fixture(scope="session")
def public_models():
    folder = os.environ.get("BELIEFJAX_DATA")
    if not folder:
        pytest.skip("BELIEFJAX_DATA does not name the folder of public data")
    return Path(folder) / "pomdp"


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
