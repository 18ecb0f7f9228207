"""The arguments that `fit` and `fit_parameters` share, which say how to search."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from beliefjax.errors import InputError
from beliefjax.learn.restarts.search_state import SearchState
from beliefjax.model.validation import checked_count

if TYPE_CHECKING:
    import optax

TOLERANCE = 1e-5
_MAX_START_ENTRIES = 2**26
"""The limit on the number of entries in all starting points together."""

OptaxOptimizer: TypeAlias = "optax.GradientTransformation"
ProgressCallback = Callable[[int, float], None]
"""It is called after each step or dispatch, with the number of steps and the best value so far."""
Identity = dict[str, str | int | bool | None]
"""What must be the same for a fit to resume from a checkpoint."""


class CheckpointStore(Protocol):
    """Where a search saves its state. `beliefjax.Checkpoint` saves it in a file."""

    def load(self, identity: Identity) -> SearchState | None:
        """The saved state, or None if there is none yet."""

    def save(self, identity: Identity, state: SearchState, *, last: bool) -> None:
        """It is called after every step or dispatch, and may skip any state but the last."""


class Purpose(IntEnum):
    """Each use of randomness has its own stream. Changing a number would change seeded results."""

    STARTS = 0
    MINIBATCHES = 1
    SUBSAMPLE = 2
    POPCORN_SAMPLE = 3
    POPCORN_STARTS = 4
    SYMMETRY_BREAKING = 5
    PROPOSALS = 10
    """The round's number is added to this one."""


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """None stands for a default that depends on the problem. See `docs/fitting.md`."""

    restarts: int | None = None
    optimizer: "OptaxOptimizer | None" = None
    batch_size: int | None = None
    steps: int | None = None
    tolerance: float = TOLERANCE
    seed: int = 0
    checkpoint: CheckpointStore | None = None
    progress: ProgressCallback | None = None

    def __post_init__(self) -> None:
        for name, minimum in (("restarts", 1), ("batch_size", 1), ("steps", 0), ("seed", 0)):
            if getattr(self, name) is not None:
                checked_count(name, getattr(self, name), minimum)
        if not self.tolerance >= 0:
            raise InputError(f"tolerance is {self.tolerance}; it must not be negative")
        if self.optimizer is not None and not hasattr(self.optimizer, "update"):
            raise InputError("optimizer must be an optax optimiser, such as optax.adam(0.05)")
        if self.checkpoint is not None and not hasattr(self.checkpoint, "save"):
            raise InputError("checkpoint must be a beliefjax.Checkpoint(path)")

    @property
    def asks_for_optax(self) -> bool:
        """Whether the user chose an optimiser or minibatches, in place of L-BFGS."""
        return self.optimizer is not None or self.batch_size is not None

    def rng(self, purpose: int) -> np.random.Generator:
        """A generator that does not depend on what was drawn before a fit was resumed."""
        return np.random.default_rng([self.seed, int(purpose)])

    def steps_or(self, default: int) -> int:
        """The limit on an optimiser's steps."""
        return default if self.steps is None else self.steps

    def restarts_or(self, default: int, entries: int) -> int:
        """The number of starting points, each of which has this many entries."""
        limit = max(_MAX_START_ENTRIES // entries, 1)
        if self.restarts is None:
            return min(default, limit)
        if self.restarts > limit:
            raise InputError(
                f"restarts is {self.restarts:,}; the limit for a model of this size is {limit:,}"
            )
        return self.restarts
