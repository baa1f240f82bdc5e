"""The failures that gaborflow explains in one line."""


class GaborflowError(Exception):
    """A run failed for a reason that the message names. The command line exits with 1."""


class InputError(GaborflowError, ValueError):
    """The data, a setting or an argument cannot be used. The command line exits with 2."""


class NoModelError(InputError):
    """There is no file where a model should be."""


class DamageError(GaborflowError):
    """Something that gaborflow stored is missing, or fails its checksum."""
