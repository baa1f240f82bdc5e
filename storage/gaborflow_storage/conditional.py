"""Conditional writes on S3, which not every store that speaks S3 honours."""

import uuid
from dataclasses import dataclass, replace
from typing import Any

from gaborflow.errors import InputError
from gaborflow_storage.remote import RemoteFiles, s3_code

_REFUSALS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey", "NotImplemented")


@dataclass(frozen=True)
class S3Object:
    """A text on S3 whose version is its ETag."""

    url: str
    files: RemoteFiles
    quoted: bool = True  # as the standard asks, though some releases of Ceph match only a bare ETag

    @classmethod
    def proven(cls, url: str) -> "S3Object":
        """The object, once a trial beside it has shown that the store refuses stale writes and takes fresh ones."""
        trial = cls(f"{url}-trial-{uuid.uuid4().hex}", RemoteFiles(url))
        try:
            trial.files.write(trial.url, b"first")
            for each in (trial, replace(trial, quoted=False)):
                if each._honours_conditions():
                    return replace(each, url=url)
        finally:
            trial.files.remove_file(trial.url)
        raise InputError(
            f"the store at {url.rpartition('/')[0]} does not honour conditional writes, so two runs could change "
            "the workspace at once: upgrade the store, or keep the workspace on a file system"
        )

    def _honours_conditions(self) -> bool:
        _, first = self.read()
        self.swap(first, "second")
        self.swap(first, "stale")
        self.swap(None, "not new")
        return self.read()[0] == "second"

    def read(self) -> tuple[str, str | None]:
        try:
            etag = self.files.info(self.url).get("ETag", "")  # first, so that a newer text only fails the swap
            return self.files.read(self.url).decode(errors="replace"), etag.strip('"')
        except FileNotFoundError:
            return "", None

    def swap(self, version: str | None, text: str) -> bool:
        bucket, key, _ = self.files.fs.split_path(self.url)
        request: dict[str, Any] = {"Bucket": bucket, "Key": key, "Body": text.encode(errors="replace")}
        if version is None:
            request["IfNoneMatch"] = "*"
        else:
            request["IfMatch"] = f'"{version}"' if self.quoted else version

        def put() -> bool:
            try:
                self.files.fs.call_s3("put_object", **request)
            except OSError as error:
                if s3_code(error) in _REFUSALS:
                    return False
                raise
            return True

        return self.files.retrying(put)
