"""The failures that gaborflow explains in one line."""

from collections.abc import Iterator
from contextlib import contextmanager


class GaborflowError(Exception):
    """A run failed for a reason that the message names. The command line exits with 1."""


class InputError(GaborflowError, ValueError):
    """The data, a setting or an argument cannot be used. The command line exits with 2."""


class NoModelError(InputError):
    """There is no file where a model should be."""


class DamageError(GaborflowError):
    """Something that gaborflow stored is missing, or fails its checksum."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Say which file, picture or data set an `InputError` is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
