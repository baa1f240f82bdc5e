"""Paths and URLs as users give them."""

import os
import re

from gaborflow.errors import InputError

_PLAIN_NAME = re.compile(r"^(sftp|ssh|abfss?)://[\w.-]+@")  # a user or a container, which is no secret


def absolute(location: str) -> str:
    """A path or URL as every worker should read it. One with credentials is refused, unrepeated."""
    location = location.removeprefix("file://")
    if "://" not in location:
        return os.path.abspath(os.path.expanduser(location))
    if re.search(r"://[^/]*@|://[^/]*:[^/0-9].*@|\?", _PLAIN_NAME.sub("://", location)):
        raise InputError(
            "a URL must not hold credentials or a query, since URLs are logged: put them in the environment"
        )
    if re.search(r"::\w+://", location):
        raise InputError("chained URLs are not read: give the URL of the folder, list or archive itself")
    return location.rstrip("/")
