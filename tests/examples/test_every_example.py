from pathlib import Path

from docs.make import worked_examples


def test_every_example_has_a_test():
    tests = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("test_*.py"))
    untested = [
        title
        for title, text in worked_examples().items()
        if "```" in text and f'"{title}"' not in tests
    ]
    assert not untested
