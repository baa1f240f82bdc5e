"""Bad, huge and unauthenticated requests, and too many at once."""

import http.client
import json
import select

import httpx
from hypothesis import given, settings
from hypothesis import strategies as st

from gaborflow_flows.service import guard

from drawn import encoded, face
from services import wait_for

IMAGE = {"image": ("probe.png", encoded(face(1, 9)))}
MULTIPART = {"Content-Type": "multipart/form-data; boundary=edge"}
PART = b'--edge\r\nContent-Disposition: form-data; name="image"; filename="a.png"\r\n\r\n'


def begun(client, stack, path="/identify", length=1000, headers=None):
    """A request whose headers are sent, and whose body is not."""
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)
    stack.callback(connection.close)
    headers = {"Authorization": client.headers["Authorization"]} if headers is None else headers
    connection.request("POST", path, headers=headers | MULTIPART | {"Content-Length": str(length)})
    return connection


def refusal(connection):
    response = connection.getresponse()
    return response.status, json.load(response)["detail"]


def test_all_but_health_and_the_page_needs_the_token(client, stack):
    paths = client.get("/openapi.json").json()["paths"]
    assert len(paths) == 10
    for headers in {}, {"Authorization": "Bearer dummy"}, {"Authorization": "Basic dummy-token"}:
        with httpx.Client(base_url=client.base_url, headers=headers, trust_env=False) as visitor:
            answered = {path: visitor.request(method, path) for path in paths for method in paths[path]}
            assert visitor.get("/").status_code == answered.pop("/health").status_code == 200
        assert all(each.status_code == 401 and "token" in each.json()["detail"] for each in answered.values())
    assert refusal(begun(client, stack, headers={}))[0] == 401
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404


def test_a_bad_request_is_told_why(client):
    requests = {
        "image: Field required": {"json": {"image": "probe.png"}},
        "image: ": {"data": {"image": "probe.png"}},
        "a.png: an empty file": {"files": {"image": ("a.png", b"")}},
        "a.png: not an image": {"files": {"image": ("a.png", b"words")}},
        "a.png: a damaged image": {"files": {"image": ("a.png", IMAGE["image"][1][:200])}},
        "a blank image": {"files": {"image": ("a.png", encoded(0 * face(1)))}},
        "100,000,000 pixels": {"files": {"image": ("a.pgm", b"P5 20000 20000 255 ")}},
        "top: ": {"files": IMAGE, "data": {"top": 0}},
        "four numbers": {"files": IMAGE, "data": {"eyes": "1,2"}},
        "once for each image": {"files": IMAGE, "data": {"eyes": ["20,20,40,20"] * 2}},
        "as a crop": {"files": IMAGE, "data": {"eyes": "20,20,40,20"}},
        "multipart": {"content": b"words", "headers": MULTIPART},
    }
    for reason, request in requests.items():
        response = client.post("/identify", **request)
        assert response.status_code in (400, 422) and reason in response.json()["detail"], response.text
    assert "empty" in client.post("/enroll", data={"label": " "}, files=IMAGE).json()["detail"]

    @settings(max_examples=30)
    @given(
        st.sampled_from([b"", PART, PART + b"\x89PNG\r\n\x1a\n"]), st.binary(), st.sampled_from([b"", b"\r\n--edge--"])
    )
    def any_bytes_are_refused(start, middle, end):
        response = client.post("/identify", content=start + middle + end, headers=MULTIPART)
        assert response.status_code in (400, 422) and response.json()["detail"]

    any_bytes_are_refused()


def test_a_huge_or_stalled_upload_is_refused(client, stack, monkeypatch):
    assert refusal(begun(client, stack, length=2**40)) == (413, "the request is over the limit of 32 MiB")
    undeclared = client.post("/identify", content=iter([PART, *[bytes(2**20)] * 33]), headers=MULTIPART)
    assert (undeclared.status_code, "32 MiB" in undeclared.text) == (413, True)
    monkeypatch.setattr(guard, "PATIENCE", 0.05)
    assert refusal(begun(client, stack))[0] == 408


def test_a_busy_server_says_so_at_once_and_recovers(client, stack):
    def status(path):
        return client.post(path, files=IMAGE).status_code

    def fill(path, places):
        """With one request too many, which is refused before its body is sent."""
        connections = {(each := begun(client, stack, path)).sock: each for _ in range(places + 1)}
        (answered,), _, _ = select.select(connections, [], [], 20)
        assert refusal(connections[answered])[0] == 503
        return list(connections.values())

    waiting = fill("/enroll", guard.MOST_CHANGES)
    assert (status("/forget"), status("/identify")) == (503, 200)
    waiting += fill("/identify", guard.MOST_QUESTIONS)
    assert client.post("/identify", files=IMAGE).headers["Retry-After"] == "1"
    assert client.get("/health").status_code == client.get("/metrics").status_code == 200
    for connection in waiting:
        connection.close()
    wait_for(lambda: status("/identify") == 200, seconds=20)
