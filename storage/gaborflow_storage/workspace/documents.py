"""The workspace's JSON files, each with a checksum."""

import json
import zlib
from typing import Any

from gaborflow.errors import DamageError
from gaborflow_storage.files import files_at


def write_json(url: str, value: Any, durable: bool = True) -> None:
    """Write JSON in one step, with a checksum of the value."""
    text = json.dumps(value)
    with files_at(url).creating(url, durable) as path:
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
