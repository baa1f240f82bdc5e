"""The command."""

import re
import socket

import httpx

from drawn import encoded, face
from services import BIN, started, wait_for


def test_it_makes_a_token_logs_nothing_of_a_request_and_stops_cleanly(cli, faces, tmp_path):
    cli.train(faces)
    log = tmp_path / "serve.log"
    with started(BIN / "gaborflow", "serve", "--port", 0, log=log, env={"GABORFLOW_TOKEN": ""}) as server:
        wait_for(lambda: "Answering with model 0001" in log.read_text())
        said = log.read_text()
        url, token = re.search(r"(http://127\.0\.0\.1:\d+)/#token=(\S{32})\n", said).groups()
        with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as client:
            assert client.post("/identify", files={"image": encoded(face(1, 9))}).status_code == 200
            assert client.post("/identify", files={"image": b"words"}).status_code == 422
            assert client.get("/face?label=p1").status_code == 200
        server.terminate()
        assert server.wait() == 0
    assert log.read_text() == said


def test_it_does_not_start_without_a_model_a_port_or_a_usable_token(cli, faces, monkeypatch):
    assert "there is no workspace" in cli.error("serve")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in cli.error("serve", "--wait", "--port", port)
        monkeypatch.setenv("GABORFLOW_TOKEN", "clé")
        assert "printable ASCII" in cli.error("serve", "--wait", "--port", port)
