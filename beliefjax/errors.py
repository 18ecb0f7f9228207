"""The errors that the package raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A model, log or argument that cannot be used. The message says where and why."""


class NoDiscountError(InputError):
    """A model file without a discount, which not every task needs."""


class TooCostlyError(InputError):
    """A job that would not finish, refused before it starts."""


@contextmanager
def located(*places: object) -> Iterator[None]:
    """Put the places before the message of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise type(error)(": ".join(map(str, (*places, error)))) from None


class LostProcessError(RuntimeError):
    """Another process of a distributed run has ended, or cannot be reached."""


@contextmanager
def needing(extra: str, otherwise: str = "") -> Iterator[None]:
    """Say what to install, if the import inside fails for want of this optional package."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != extra:
            raise
        message = f"this needs {extra}: pip install {extra} {otherwise}".strip()
        raise ModuleNotFoundError(message, name=extra) from None
