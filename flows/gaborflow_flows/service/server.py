"""Running the service on a port, with its token."""

import ipaddress
import os
import re
import secrets
import socket
from contextlib import suppress

import uvicorn

from gaborflow.errors import InputError
from gaborflow_flows.jobs import Job
from gaborflow_flows.service.app import create_app
from gaborflow_flows.service.following import Follower
from gaborflow_flows.terminal import warn


def run_server(job: Job, follower: Follower, host: str, port: int) -> None:
    """Serve until Ctrl-C or SIGTERM, and then finish the requests in progress."""
    given = os.environ.get("GABORFLOW_TOKEN", "").strip()
    if not re.fullmatch(r"[ -~]*", given):
        raise InputError("GABORFLOW_TOKEN must be printable ASCII, since it travels in an HTTP header")
    token = given or secrets.token_urlsafe(24)
    config = uvicorn.Config(
        create_app(job, follower, token),
        http="h11",  # which bounds the size of a request's headers
        ws="none",
        lifespan="on",
        log_level="error",
        access_log=False,  # an address may hold a person's name
        server_header=False,
        timeout_keep_alive=75,  # longer than clients and proxies keep an idle connection, so that they close it first
    )
    with _listening(host, port) as listener, suppress(KeyboardInterrupt):
        address, port = listener.getsockname()[:2]
        url = f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"
        if given:
            warn(f"Serving at {url}")
        else:
            warn(f"Serving at {url}#token={token}")
            warn("GABORFLOW_TOKEN is not set, so the token in that address was made for this run.")
        if not ipaddress.ip_address(address).is_loopback:
            warn("Other machines can reach this address, and HTTP is not encrypted: put a proxy with TLS before it.")
        uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    if not host.strip():
        raise InputError("--host is empty: give an address, such as 127.0.0.1")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for its headers
    return listener
