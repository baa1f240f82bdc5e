"""URLs other than a sound S3 store's."""

import shutil
import threading
from email.utils import formatdate
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import asyncssh
import pytest
from botocore.exceptions import ClientError
from fsspec.asyn import get_loop, sync
from s3fs.errors import translate_boto_error

from gaborflow import InputError
from gaborflow_storage.files import files_at
from gaborflow_storage.locations import absolute
from gaborflow_storage.remote import StorageError
from gaborflow_storage.sources.entries import fetch
from gaborflow_storage.sources.listing import Source, list_source


class Plainest(SimpleHTTPRequestHandler):
    """Lists no folder, and serves no part of a file."""

    def list_directory(self, path):
        self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(faces, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Plainest, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def sftp(tmp_path, monkeypatch):
    key = asyncssh.generate_private_key("ssh-ed25519")
    (tmp_path / ".ssh").mkdir()
    key.write_private_key(tmp_path / ".ssh/id_ed25519")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    known = asyncssh.import_authorized_keys(key.export_public_key().decode())

    async def listen():
        options = {"server_host_keys": [key], "authorized_client_keys": known, "sftp_factory": True}
        return await asyncssh.listen("127.0.0.1", 0, **options)

    server = sync(get_loop(), listen)
    yield f"sftp://ada@127.0.0.1:{server.get_port()}{tmp_path}"
    get_loop().call_soon_threadsafe(server.close)


@pytest.mark.parametrize(
    ("server", "name"),
    [("site", "all.csv"), ("site", "all.zip"), ("sftp", "all.csv"), ("sftp", "all.zip"), ("sftp", "faces")],
)
def test_a_data_set_is_read_over_sftp_and_from_the_plainest_web_server(request, faces, tmp_path, server, name):
    images = sorted(faces.glob("*/*"))
    shutil.make_archive(tmp_path / "all", "zip", faces)
    (tmp_path / "all.csv").write_text("".join(f"{each.relative_to(tmp_path)},{each.parent.name}\n" for each in images))
    entries = list_source(Source(location=f"{request.getfixturevalue(server)}/{name}")).entries
    assert [read() for read in fetch(entries)] == [each.read_bytes() for each in images]


def test_a_web_servers_refusal_is_final(site):
    with pytest.raises(StorageError, match="HTTP status 403"):
        files_at(site).read(f"{site}/faces/")


@pytest.mark.parametrize(
    ("code", "date", "advice"),
    [
        ("InvalidObjectState", None, "is archived"),
        ("RequestTimeTooSkewed", None, "set the clock"),
        ("403", 0, "set the clock"),
        ("ExpiredToken", None, "have expired"),
        ("InvalidAccessKeyId", None, r"\(InvalidAccessKeyId\): check the credentials"),
    ],
)
def test_each_refusal_by_s3_gets_its_own_advice(code, date, advice):
    def refuse():
        headers = {"date": formatdate(date, usegmt=True)}
        response = {"Error": {"Code": code, "Message": "hunter2"}, "ResponseMetadata": {"HTTPHeaders": headers}}
        raise translate_boto_error(ClientError(response, "GetObject"))

    with pytest.raises(StorageError, match=advice) as refused:
        files_at("memory://faces").retrying(refuse)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("url", ["sftp://ada@host.invalid:22/faces", "abfss://faces@account.invalid/all"])
def test_a_user_or_container_in_a_url_is_no_credential(url):
    assert absolute(url) == url
    with pytest.raises(InputError, match="credentials"):
        absolute(url.replace("@", ":hunter2@"))


def test_two_colons_are_part_of_a_remote_name(s3, bucket):
    s3.pipe(url := f"{bucket}/a::b.png", b"picture")
    assert files_at(url).read(url) == b"picture"
