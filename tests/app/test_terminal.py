"""`--timings`, by a clock that the test sets."""

import itertools

from beliefjax.app import terminal
from beliefjax.app.report import Report


def test_overlapping_phases_are_counted_once_in_the_total(capsys, monkeypatch):
    monkeypatch.setattr(terminal.time, "perf_counter", itertools.count().__next__)
    shown = terminal.Terminal()
    with shown.timing("reading"):
        pass
    shown.show(Report(), as_json=False, timings=True)
    assert capsys.readouterr().err == "reading 1.00 s\n"
    with shown.timing("filtering"), shown.timing("writing"):
        pass
    shown.show(Report(), as_json=False, timings=True)
    assert capsys.readouterr().err == (
        "reading 1.00 s, writing 1.00 s, filtering 3.00 s; they overlap, and took 4.00 s in all\n"
    )
