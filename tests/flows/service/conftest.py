import socket
import threading

import httpx
import pytest
import uvicorn

from gaborflow_flows.jobs import Job
from gaborflow_flows.service.app import create_app
from gaborflow_flows.service.following import Follower

from services import wait_for


@pytest.fixture
def serve(stack, workspace):
    """Starts the service in this process, with the token `dummy-token`, and gives a client that has it."""

    def start(location=workspace):
        job = Job(workspace=str(location))
        server = uvicorn.Server(
            uvicorn.Config(create_app(job, Follower(job.workspace), "dummy-token"), log_config=None)
        )
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        wait_for(lambda: server.started, pause=0.02)
        url, headers = f"http://127.0.0.1:{listener.getsockname()[1]}", {"Authorization": "Bearer dummy-token"}
        return stack.enter_context(httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False))

    return start


@pytest.fixture
def client(cli, faces, serve):
    """Of a service that knows the four people in `faces`."""
    cli.train(faces)
    return serve()
