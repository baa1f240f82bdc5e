"""Files behind an fsspec URL. Credentials come from the environment, and passing failures are retried."""

import math
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any, ClassVar, TypeVar

import fsspec
import tenacity

from gaborflow.errors import GaborflowError, InputError
from gaborflow_storage.files import AHEAD, Files, Stat

T = TypeVar("T")

PATIENCE = 45  # seconds for which a failing request is retried
_SCATTERED = {"cache_type": "blockcache", "block_size": 2**20}  # an archive's members are read in any order
_FINAL = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)
_NETWORK = ("ConnectionError", "HTTPClientError", "ClientError", "IncompleteReadError")  # botocore's and aiohttp's
_MOST_SKEW = 15 * 60  # seconds by which S3 lets two clocks differ
_REFUSALS = {
    "AccessDenied": "refuses access: check the credentials in the environment, and what the bucket allows them",
    "ExpiredToken": "refuses access: the credentials in the environment have expired",
    "IllegalLocationConstraintException": "is in another region: set AWS_DEFAULT_REGION",
    "InvalidObjectState": "is archived, as in Glacier: restore it first",
    "RequestTimeTooSkewed": "refuses this machine, whose clock is far from the store's: set the clock",
}


class StorageError(GaborflowError):
    """The storage service failed, and went on failing."""


def _passing(error: BaseException) -> bool:
    if isinstance(error, _FINAL) or _http_status(error) in (400, 401, 403, 405, 410):
        return False
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return isinstance(error, OSError) or not kinds.isdisjoint(_NETWORK)


def _http_status(error: BaseException) -> int | None:
    return getattr(error, "status", None)


def _s3_response(error: BaseException) -> dict[str, Any]:
    response = getattr(error.__cause__, "response", None)
    return response if isinstance(response, dict) else {}


def s3_code(error: BaseException) -> str:
    """S3's own name for a failure, if it gave one."""
    return _s3_response(error).get("Error", {}).get("Code", "")


def _refusal(error: Exception) -> str | None:
    """Why the service refused a request, and what to do. Its own message is left out, as that may quote a key."""
    if status := _http_status(error):
        return f"is refused with HTTP status {status}"
    if not (isinstance(error, PermissionError) or "Credential" in type(error).__name__):
        return None
    # The answer to a HEAD request has no code, but does have the store's time.
    date = _s3_response(error).get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("date")
    if (store_time := parsedate_tz(date)) and abs(mktime_tz(store_time) - time.time()) > _MOST_SKEW:
        return _REFUSALS["RequestTimeTooSkewed"]
    code = s3_code(error)
    return _REFUSALS.get(code, f"refuses access{code and f' ({code})'}: check the credentials in the environment")


_attempts = tenacity.Retrying(  # one for all requests: each instance leaves a thread-local for the garbage collector
    retry=tenacity.retry_if_exception(_passing),
    wait=tenacity.wait_random_exponential(0.25, max=4),
    stop=tenacity.stop_after_delay(PATIENCE),
)


def remote_files(url: str) -> "RemoteFiles":
    try:
        scheme, _, rest = url.partition("://")
        if scheme in ("sftp", "ssh"):
            with _ssh_turn:
                return _ssh_files(f"{scheme}://{rest.partition('/')[0]}")
        return WebFiles(url) if scheme in ("http", "https") else RemoteFiles(url)
    except Exception as error:  # some file systems connect at once, and each has errors of its own
        lacks_s3 = isinstance(error, ImportError) and url.startswith("s3")
        raise InputError(f"cannot open {url}: {'install gaborflow with its s3 extra' if lacks_s3 else error}") from None


class RemoteFiles(Files):
    _options: ClassVar[dict[str, Any]] = {"use_listings_cache": False}

    def __init__(self, url: str) -> None:
        unchained = url.partition("::")[0]  # fsspec would take the rest of such a name for another URL
        self.fs, self._url = fsspec.url_to_fs(unchained, **self._options)[0], url

    def _to_path(self, url: str) -> str:
        return self.fs._strip_protocol(url)

    def _to_url(self, path: str, folder: str) -> str:
        return f"{folder}/{path.removeprefix(self._to_path(folder)).strip('/')}".rstrip("/")

    def retrying(self, action: Callable[[], T]) -> T:
        try:
            return _attempts(action)
        except tenacity.RetryError as error:
            raise StorageError(
                f"{self._url} has been failing for {PATIENCE} s: {error.last_attempt.exception()}"
            ) from None
        except Exception as error:
            if refusal := _refusal(error):
                raise StorageError(f"{self._url} {refusal}") from None
            raise

    def each(self, request: Callable[[str], T], names: Iterable[str]) -> list[T]:
        with ThreadPoolExecutor(AHEAD) as pool:
            return list(pool.map(request, names))

    def open(self, url: str) -> IO[bytes]:
        return self.retrying(lambda: self.fs.open(self._to_path(url), "rb", **_SCATTERED))

    def read(self, url: str) -> bytes:
        options = {"max_concurrency": 1} if "s3" in self.fs.protocol else {}  # or s3fs first asks for the size
        return self.retrying(lambda: self.fs.cat_file(self._to_path(url), **options))

    def write_chunk(self, url: str, body: memoryview, trailer: bytes, bulk: bool) -> None:
        self.retrying(lambda: self.fs.pipe_file(self._to_path(url), b"".join((body, trailer))))

    @contextmanager
    def creating(self, url: str, durable: bool = True) -> Iterator[Path]:
        with tempfile.NamedTemporaryFile() as file:
            yield Path(file.name)
            self.retrying(lambda: self.fs.put_file(file.name, self._to_path(url)))

    @contextmanager
    def fetched(self, url: str) -> Iterator[str]:
        with tempfile.NamedTemporaryFile() as file:
            self.retrying(lambda: self.fs.get_file(self._to_path(url), file.name))
            yield file.name

    def info(self, url: str) -> dict[str, Any]:
        return self.retrying(lambda: self.fs.info(self._to_path(url)))

    def stat(self, url: str) -> Stat:
        return _stat(url, self.info(url))

    def is_folder(self, url: str) -> bool:
        return self.exists(url) and self.info(url)["type"] == "directory"

    def exists(self, url: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.stat(url))
        return False

    def children(self, url: str) -> tuple[list[Stat], list[str]]:
        listed = self.retrying(lambda: self.fs.ls(self._to_path(url), detail=True))
        named = [(self._to_url(info["name"], url), info) for info in listed]
        files = [_stat(child, info) for child, info in named if info["type"] == "file" and child != url]
        return files, [child for child, info in named if info["type"] == "directory" and child != url]

    def walk(self, url: str, root: str | None = None, prune: Callable[[str], bool] | None = None) -> list[Stat]:
        found = self.retrying(lambda: self.fs.find(self._to_path(url), detail=True))
        return [_stat(self._to_url(path, url), info) for path, info in found.items() if not path.endswith("/")]

    def remove_file(self, url: str) -> None:
        with suppress(FileNotFoundError):
            self.retrying(lambda: self.fs.rm_file(self._to_path(url)))

    def remove(self, url: str) -> None:
        # Listed first, because fsspec's recursive removal reads brackets in a name as a pattern.
        self.each(self.remove_file, [file.url for file in self.walk(url)])

    def free_bytes(self, url: str) -> float:
        return math.inf


class WebFiles(RemoteFiles):
    """HTTP, which has no folders, and need not serve a part of a file."""

    def walk(self, url: str, root: str | None = None, prune: Callable[[str], bool] | None = None) -> list[Stat]:
        return []

    def open(self, url: str) -> IO[bytes]:
        file = self.stat(url)
        if file.size and self._serves_parts(file):
            return super().open(url)
        return _open_copy(file)

    def _serves_parts(self, file: Stat) -> bool:
        with self.retrying(lambda: self.fs.open(file.url, "rb", cache_type="none")) as stream:
            try:
                stream.seek(file.size - 1)
                self.retrying(lambda: stream.read(1))
            except ValueError:
                return False
        return True


class SshFiles(RemoteFiles):
    """SFTP, one request at a time over one connection: servers turn away a burst of logins."""

    _options: ClassVar[dict[str, Any]] = {}  # any that fsspec does not know would go to SSH

    def retrying(self, action: Callable[[], T]) -> T:
        with _ssh_turn:
            return super().retrying(action)

    def open(self, url: str) -> IO[bytes]:
        return _open_copy(self.stat(url))


_ssh_files, _ssh_turn = cache(SshFiles), threading.RLock()
_download_turn = threading.Lock()


def _open_copy(file: Stat) -> IO[bytes]:
    with _download_turn:
        return open(_downloaded(file).name, "rb")


@lru_cache(maxsize=4)
def _downloaded(file: Stat) -> IO[bytes]:
    copy, files = tempfile.NamedTemporaryFile(), remote_files(file.url)  # noqa: SIM115
    files.retrying(lambda: files.fs.get_file(files._to_path(file.url), copy.name))
    return copy


def _stat(url: str, info: dict[str, Any]) -> Stat:
    version = info.get("ETag") or info.get("etag")  # times alone cannot show that a file is unchanged
    return Stat(url, info.get("size") or 0, f"{info.get('size')}:{version}", bool(version))
