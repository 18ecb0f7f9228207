"""The large jobs of `accelerator_path`. Each module here has `jobs(tiny) -> list[Job]`."""

from collections.abc import Callable
from typing import Any, NamedTuple

Run = Callable[[Callable[..., None]], Any]
"""Does the work and returns its answer. Its argument is `Account.end_round`."""


class Job(NamedTuple):
    name: str
    run: Run
    agree: Callable[[Any, Any], bool]
    """Whether an answer under an accelerator's profile agrees with one under the CPU's."""
    round_ends_with: str | None = None
    """The kernel whose launch ends a round, for a task with no callback to say so."""
    smaller: Run | None = None
    """The same rounds with far less on the device, for a task in which that does not grow."""
