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
def located(place: object) -> Iterator[None]:
    """Put the place before the message of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from None


class LostProcessError(RuntimeError):
    """Another process of a distributed run has ended, or cannot be reached."""
