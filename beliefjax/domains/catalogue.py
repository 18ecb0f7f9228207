"""The built-in models by name."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from beliefjax.domains import machine, rocksample, small, tag
from beliefjax.errors import InputError, located
from beliefjax.model.pomdp import POMDP

_MAKERS: dict[str, tuple[Callable[..., POMDP], str]] = {
    "three-signals": (small.three_signals, ""),
    "tiger": (small.tiger, ""),
    "rocksample": (rocksample.rocksample, ":SIZE,ROCKS[,SEED]"),
    "tag": (tag.tag, ""),
    "machine": (machine.machine, "[:PARTS]"),
    "random": (small.random, ":STATES,ACTIONS,OBSERVATIONS[,SEED]"),
}
USAGE = ", ".join(name + arguments for name, (_, arguments) in _MAKERS.items())


def _name(text: str) -> str:
    return text.partition(":")[0].strip().lower().replace("_", "-")


def is_built_in(text: str) -> bool:
    """Whether the text starts as a built-in's name does."""
    return _name(text) in _MAKERS


def maker(text: str) -> Callable[[Any], POMDP]:
    """From a dtype to the model named by text such as `rocksample:7,8`."""
    make, usage = _MAKERS[_name(text)]
    try:
        numbers = [int(word) for word in text.partition(":")[2].replace(",", " ").split()]
        signature(make).bind(None, *numbers)
    except (TypeError, ValueError):
        raise InputError(f"{text}: write it as {_name(text)}{usage}") from None
    if min(numbers, default=0) < 0:
        raise InputError(f"{text}: its numbers must not be negative")
    return located(text)(lambda dtype: make(dtype, *numbers))
