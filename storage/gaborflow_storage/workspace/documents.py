"""The workspace's JSON files, each with a checksum."""

import json
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any

from gaborflow.errors import DamageError
from gaborflow_storage.files import files_at


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def write_json(url: str, value: Any, durable: bool = True) -> None:
    """Write JSON in one step, with a checksum of the value."""
    write_together({url: value}, durable)


def write_together(documents: Mapping[str, Any], durable: bool = True) -> None:
    """Write all of them, and only then put each in its place, in order. So a full disk changes none."""
    with ExitStack() as stack:
        for url, value in reversed(list(documents.items())):
            text = json.dumps(value)
            path = stack.enter_context(files_at(url).creating(url, durable))
            path.write_text(f'{{"crc32": {zlib.crc32(text.encode()):10}, "value": {text}}}', "ascii")


def read_json(url: str, default: Any = None) -> Any:
    """What `write_json` wrote, or `default` if there is no such file."""
    try:
        data = files_at(url).read(url)
    except FileNotFoundError:
        return default
    try:
        document = json.loads(data)
        if zlib.crc32(data[data.index(b'"value": ') + 9 : -1]) == document["crc32"]:
            return document["value"]
    except (ValueError, KeyError, TypeError):
        pass
    raise DamageError(f"{url} is damaged: it fails its checksum")
