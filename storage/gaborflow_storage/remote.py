"""Files behind an fsspec URL. Credentials come from the environment, and passing failures are retried."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import fsspec
import tenacity

from gaborflow.errors import GaborflowError, InputError
from gaborflow_storage.files import AHEAD, Files, Stat

T = TypeVar("T")

PATIENCE = 45  # seconds for which a failing request is retried
_SCATTERED = {"cache_type": "blockcache", "block_size": 2**20}  # an archive's members are read in any order
_FINAL = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)
_NETWORK = ("ConnectionError", "HTTPClientError", "ClientError", "IncompleteReadError")  # botocore's and aiohttp's


class StorageError(GaborflowError):
    """The storage service failed, and went on failing."""


def _passing(error: BaseException) -> bool:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return not isinstance(error, _FINAL) and (isinstance(error, OSError) or not kinds.isdisjoint(_NETWORK))


_attempts = tenacity.Retrying(  # one for all requests: each instance leaves a thread-local for the garbage collector
    retry=tenacity.retry_if_exception(_passing),
    wait=tenacity.wait_random_exponential(0.25, max=4),
    stop=tenacity.stop_after_delay(PATIENCE),
)


def remote_files(url: str) -> "RemoteFiles":
    try:
        return RemoteFiles(url)
    except (ImportError, ValueError) as error:
        hint = "install gaborflow with its s3 extra" if url.startswith("s3") else error
        raise InputError(f"cannot open {url}: {hint}") from None


class RemoteFiles(Files):
    def __init__(self, url: str) -> None:
        self.fs, self._url = fsspec.url_to_fs(url, use_listings_cache=False)[0], url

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
            if isinstance(error, PermissionError) or "Credential" in type(error).__name__:
                raise StorageError(f"{self._url} refuses access: check the credentials in the environment") from None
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

    def stat(self, url: str) -> Stat:
        return _stat(url, self.retrying(lambda: self.fs.info(self._to_path(url))))

    def is_folder(self, url: str) -> bool:
        return self.exists(url) and self.retrying(lambda: self.fs.info(self._to_path(url)))["type"] == "directory"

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

    def remove(self, url: str) -> None:
        def remove_file(name: str) -> None:
            with suppress(FileNotFoundError):
                self.retrying(lambda: self.fs.rm_file(self._to_path(name)))

        # Listed first, because fsspec's recursive removal reads brackets in a name as a pattern.
        self.each(remove_file, [file.url for file in self.walk(url)])

    def free_bytes(self, url: str) -> float:
        return math.inf


def _stat(url: str, info: dict[str, Any]) -> Stat:
    version = info.get("ETag") or info.get("etag")  # times alone cannot show that a file is unchanged
    return Stat(url, info.get("size") or 0, f"{info.get('size')}:{version}", bool(version))
