"""The workspace's lock: on a file system, on one without locks, and on S3 stores good and bad."""

import errno
import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import s3fs

from gaborflow import GaborflowError, InputError
from gaborflow_storage.conditional import S3Object
from gaborflow_storage.workspace import lease
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.lock import locked

from services import wait_for

HOLDER = """
import ctypes, errno, fcntl, os, sys
from gaborflow_storage.workspace import lease
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.lock import locked

def no_flock(*_):
    raise OSError(errno.ENOSYS, "no locks")

fcntl.flock, lease.RENEWAL = no_flock, 0.1
with locked(Workspace(sys.argv[1]), "a test") as confirm:
    sys.stdin.readline()
    print(flush=True)
    ctypes.PyDLL(None).sleep(4)  # holds the GIL, as a long solve does
    confirm()
    os._exit(0)
"""


@pytest.fixture
def no_flock(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr(fcntl, "flock", refuse)


@pytest.fixture(params=["no flock", "S3"])
def leased_place(request, tmp_path, no_flock):
    """A workspace that needs a lease, and where that is stored."""
    if request.param == "no flock":
        return Workspace(str(tmp_path)), lease.FileName(f"{tmp_path}/lease")
    workspace = Workspace(f"{request.getfixturevalue('bucket')}/workspace")
    return workspace, S3Object.proven(workspace / "lock")


def test_a_lease_outlasts_a_long_solve_and_not_its_holder(leased_place, monkeypatch, caplog):
    (workspace, cell), versions = leased_place, set()
    monkeypatch.setattr(lease, "EXPIRY", 2)
    monkeypatch.setattr(lease, "RENEWAL", 0.6)
    command = [sys.executable, "-c", HOLDER, workspace.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        wait_for(lambda: versions.add(cell.read()[1]) or len(versions) > 2)  # it is being renewed
        holder.stdin.close()
        holder.stdout.readline()
        with locked(workspace, "the waiter") as confirm:
            assert holder.poll() == 0
            assert f"held by a test, process {holder.pid}" in caplog.text
            confirm()
            wait_for(lambda: cell.swap(cell.read()[1], "somebody else"))
            with pytest.raises(GaborflowError, match="another run took"):
                confirm()
    assert cell.read()[0] == "somebody else"


def test_of_many_writers_that_saw_one_version_only_one_succeeds(tmp_path):
    cell = lease.FileName(f"{tmp_path}/lease")
    for turn in range(3):
        _, version = cell.read()
        texts = [f"writer {writer}\nturn {turn}" for writer in range(6)]
        with ThreadPoolExecutor(6) as pool:
            succeeded = list(pool.map(cell.swap, [version] * 6, texts))
        assert succeeded.count(True) == 1
        assert cell.read()[0] == texts[succeeded.index(True)]


@pytest.fixture
def store_that(bucket, monkeypatch):
    """A workspace on the real store, which first changes each write's conditions."""

    def make(change):
        def call(self, method, real=s3fs.S3FileSystem._call_s3, **request):
            change(request)
            return s3fs.core.sync(self.loop, real, self, method, **request)

        monkeypatch.setattr(lease, "RENEWAL", 0.01)
        monkeypatch.setattr(s3fs.S3FileSystem(use_listings_cache=False), "call_s3", call.__get__(s3fs.S3FileSystem()))
        return Workspace(f"{bucket}/workspace")

    return make


def test_a_store_that_matches_only_a_bare_etag_serves(store_that):
    def bare_only(request):
        if request.get("IfMatch", "").startswith('"'):
            request["IfMatch"] = "never"

    workspace = store_that(bare_only)
    with locked(workspace, "a test") as confirm:
        confirm()
    assert [(file.url, file.size) for file in workspace.files.walk(workspace.url)] == [(workspace / "lock", 0)]


@pytest.mark.parametrize(
    "fault",
    [
        lambda request: request.pop("IfMatch", None),
        lambda request: request.pop("IfNoneMatch", None),
        lambda request: request.update(IfMatch="never"),
    ],
    ids=["ignores If-Match", "ignores If-None-Match", "matches nothing"],
)
def test_a_store_that_does_not_honour_conditions_is_refused(store_that, fault):
    workspace = store_that(fault)
    with pytest.raises(InputError, match="does not honour conditional writes"), locked(workspace, "a test"):
        pass
    assert workspace.files.walk(workspace.url) == []


def test_storage_that_refuses_every_write_is_given_up_on(tmp_path, no_flock, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL", 0.01)
    with locked(Workspace(str(tmp_path)), "a test") as confirm:
        monkeypatch.setattr(lease.FileName, "swap", lambda *_: False)
        with pytest.raises(GaborflowError, match="keeps refusing to renew"):
            confirm()
    (other := tmp_path / "other").mkdir()
    with pytest.raises(GaborflowError, match="keeps refusing to write"), locked(Workspace(str(other)), "a test"):
        pass


@pytest.mark.parametrize(("folder", "lock", "umask"), [(0o700, 0o600, 0), (0o755, 0o600, 0), (0o2770, 0o660, 0o077)])
def test_the_locks_files_are_open_to_those_who_may_change_the_workspace(tmp_path, no_flock, stack, folder, lock, umask):
    tmp_path.chmod(folder)
    stack.callback(os.umask, os.umask(umask))
    with locked(Workspace(str(tmp_path)), "a test"):
        modes = {each.name: each.stat().st_mode & 0o7777 for each in tmp_path.iterdir()}
    assert modes == {"lock": lock, "lease": folder}
