"""The errors that the package raises on purpose."""


class InputError(ValueError):
    """A model, log or argument that cannot be used. The message says where and why."""


class TooCostlyError(InputError):
    """A job that would not finish, refused before it starts."""
