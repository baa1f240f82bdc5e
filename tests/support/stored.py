"""Looking at what is on disk, and making the disk fail."""

import errno
from contextlib import contextmanager
from unittest.mock import patch

from gaborflow_storage.files import Files


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def holding(folder, *texts):
    """The files that have one of these texts in their name or their bytes."""
    return [
        path
        for path, data in contents(folder).items()
        if any(text.encode() in data or text in path.name for text in texts)
    ]


class Killed(BaseException):
    """Stands for a signal that ends a command between two changes to the disk."""


@contextmanager
def _failing(methods, calls, error):
    left = iter(range(calls))

    def until_spent(method):
        def call(*arguments, **options):
            if next(left, None) is None:
                raise error
            return method(*arguments, **options)

        return call

    with patch.multiple(Files, **{name: until_spent(getattr(Files, name)) for name in methods}):
        yield


def disk_full_after(writes):
    return _failing(["creating", "write_chunk"], writes, OSError(errno.ENOSPC, "No space left on device"))


def killed_after(changes):
    """Nothing is written or removed from then on, so no clean-up can run."""
    return _failing(["creating", "write_chunk", "remove"], changes, Killed())
