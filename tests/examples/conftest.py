import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from docs.make import run_example, worked_examples


@pytest.fixture
def example(tmp_path, monkeypatch, single):
    """Runs a section of docs/examples.md, and gives its variables as attributes."""
    monkeypatch.chdir(tmp_path)

    def run(title, **substitutes):
        variables = run_example(title, **substitutes)
        shown = re.findall(r"!\[[^]]+\]\((.+?)\)", worked_examples()[title])
        assert shown, "the example shows no picture"
        assert set(shown) == {drawn.name for drawn in Path().glob("*.png")}
        return SimpleNamespace(**variables)

    return run
