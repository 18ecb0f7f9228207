"""Exact filtering and planning over many histories with hidden state, in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beliefjax.belief.filtering import (
        Filtered,
        filter_histories,
        initial_belief,
        log_likelihood,
        update_belief,
    )
    from beliefjax.belief.paths import filtered_beliefs, most_likely_states, smoothed_beliefs
    from beliefjax.errors import InputError, TooCostlyError
    from beliefjax.model.histories import UNSEEN, Histories
    from beliefjax.model.pomdp import POMDP

__all__ = [
    "POMDP",
]

# Loaded on first use, so that the command line's help does not wait for JAX.
_HOMES = {
    "belief.filtering": (
        "Filtered",
        "filter_histories",
        "initial_belief",
        "log_likelihood",
        "update_belief",
    ),
    "belief.paths": ("filtered_beliefs", "most_likely_states", "smoothed_beliefs"),
    "errors": ("InputError", "TooCostlyError"),
    "model.histories": ("UNSEEN", "Histories"),
    "model.pomdp": ("POMDP",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
