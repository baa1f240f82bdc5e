"""Feature kinds and methods from outside gaborflow, which a recipe names as module:Class.

Importing runs code. So a name is imported only once the caller has given it: in a recipe of their own, in a call of
`allow`, or in GABORFLOW_ALLOW. That a model file names it is never enough.
"""

import hashlib
import inspect
import math
import os
import platform
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from gaborflow.errors import GaborflowError, InputError
from gaborflow.settings import Settings

ALLOW = "GABORFLOW_ALLOW"
FINGERPRINT = "fingerprint"
TOLERANCE = 0.02  # of a response's length: another processor rounds differently, and other weights are far beyond it

_allowed: set[str] = set()


def is_outside(name: object) -> bool:
    if not isinstance(name, str):
        return False
    module, _, attribute = name.partition(":")
    return all(part.isidentifier() for part in [*module.split("."), attribute])


def allow(names: str | Iterable[str]) -> None:
    """Let this process import these classes."""
    _allowed.update([names] if isinstance(names, str) else names)


def is_allowed(name: str) -> bool:
    return name in _allowed or name in os.environ.get(ALLOW, "").replace(",", " ").split()


class Fingerprint(NamedTuple):
    """What tells one state of an outside class from another."""

    code: str  # a hash of its source
    response: tuple[float, ...]  # a summary of what it makes of a fixed input, which shows weights and libraries too

    def responds_as(self, other: "Fingerprint") -> bool:
        if len(self.response) != len(other.response):
            return False
        return math.dist(self.response, other.response) <= TOLERANCE * math.hypot(*self.response)


class Outside(Settings):
    """What an outside class gains. Its dump, from which every cache key is made, has its fingerprint."""

    _base: ClassVar[type[Settings]]  # the class that it must extend
    _key: ClassVar[str]  # the setting that holds its name
    _code: ClassVar[str]

    @classmethod
    def named(cls, name: str) -> type[Self]:
        """The class with this name, with all of this one added."""
        if not is_allowed(name):
            raise GaborflowError(
                f"this model needs the class {name}, and importing it would run its code. If you trust it, set "
                f"{ALLOW}={name}, or in Python open the model with allow={name!r}"
            )
        return _extended(cls, name, _imported(name, cls._base))

    @classmethod
    def _assumptions(cls, found: type) -> dict[str, Any]:
        """Class attributes to set on the class that was found."""
        return {}

    def trial(self) -> np.ndarray:
        """What it makes of a fixed, synthetic input."""
        raise NotImplementedError

    @cached_property
    def fingerprint(self) -> Fingerprint:
        try:
            return Fingerprint(self._code, _summary(self.trial()))
        except InputError:
            raise
        except Exception as error:  # the class's own code, which may fail in any way
            name = getattr(self, self._key)
            raise InputError(f"{name} fails on a trial input ({type(error).__name__}: {error})") from error

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            given = {name: value for name, value in given.items() if name != FINGERPRINT}
        return super()._known_names(given)  # type: ignore[operator]

    @model_serializer(mode="wrap")
    def _with_fingerprint(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return dump(self) | {FINGERPRINT: self.fingerprint._asdict()}

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels by name, and is checked where it arrives. A script's own class has no name to import."""
        (role, found), name = type(self).__bases__, getattr(self, self._key)
        own = found if found.__module__ == "__main__" else None
        return _arrived, (role, name, own, self.model_dump_json(), self.fingerprint)


def _imported(name: str, base: type) -> type:
    module, _, attribute = name.partition(":")
    try:
        found = getattr(import_module(module), attribute)
    except Exception as error:  # a module can fail in any way as it is run
        raise InputError(
            f"cannot import {name} ({type(error).__name__}: {error}): "
            "install it and what it needs, or put its folder on PYTHONPATH"
        ) from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{name} is not a subclass of {base.__module__}.{base.__name__}")
    return found


@cache
def _extended(role: type[Outside], name: str, found: type) -> Any:
    """The source is hashed once, as it is first used: a later edit does not change what this process runs."""
    code = hashlib.sha256()
    for module in dict.fromkeys(each.__module__ for each in found.__mro__ if not issubclass(role._base, each)):
        with suppress(OSError, TypeError, KeyError):  # it was typed at a prompt, or is compiled
            code.update(inspect.getsource(sys.modules[module]).encode())
    body = {"__module__": found.__module__, "__annotations__": {role._key: str}, role._key: name}
    return type(found.__name__, (role, found), body | {"_code": code.hexdigest()[:16]} | role._assumptions(found))


@lru_cache(maxsize=16)
def _arrived(role: type[Outside], name: str, own: type | None, settings: str, sent: Fingerprint) -> Outside:
    worker = f"the worker on {platform.node()}"
    try:
        arrived = _extended(role, name, own or _imported(name, role._base)).model_validate_json(settings)
        found = arrived.fingerprint
    except InputError as error:
        raise GaborflowError(f"{worker}: {error}") from None
    if not (found.responds_as(sent) and (own or found.code == sent.code)):
        raise GaborflowError(f"{worker} has another version of {name}: install the same one there, and restart it")
    return arrived


def _summary(values: np.ndarray) -> tuple[float, ...]:
    """Eight fixed, irregular mixtures of the values, to about three digits."""
    if not (size := float(np.linalg.norm(values))):
        return ()
    mixtures = np.cos(np.outer(np.arange(1, 9), np.arange(values.size, dtype=float) ** 2)) @ values.ravel()
    return tuple((mixtures.round(2 - round(math.log10(size))) + 0.0).tolist())  # adding 0.0 turns −0.0 into 0.0
