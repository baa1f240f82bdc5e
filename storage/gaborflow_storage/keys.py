"""Keys made from content."""

import hashlib
import json
from typing import Any

import numpy as np

from gaborflow.labels import hash_of


def digest(data: bytes | memoryview) -> str:
    """128 bits of SHA-256, in hex."""
    return hashlib.sha256(data).hexdigest()[:32]


def key_of(*parts: Any) -> str:
    """The key of some JSON values and arrays."""
    return digest(json.dumps(parts, sort_keys=True, default=lambda array: digest(np.asarray(array).tobytes())).encode())


def owner_of(label: str) -> str:
    """A person's key, for places where their name should not stand."""
    return f"{hash_of(label):016x}"
