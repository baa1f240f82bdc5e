"""The command that answers over HTTP."""

from typing import Annotated

from typer import Option

from gaborflow_flows.cli import options as o


@o.taking(o.without_prefect, place=o.placement)
def serve(
    place: o.Placement,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")] = 8000,
    wait: Annotated[bool, Option("--wait", help="Start even if the workspace has no model yet.")] = False,
) -> None:
    """Answer other programs over HTTP, and people on a web page.

    Requests need the token in GABORFLOW_TOKEN. If that is not set, a token is made and printed.
    """
    from gaborflow_flows.jobs import Job
    from gaborflow_flows.service.following import Follower
    from gaborflow_flows.service.server import run_server
    from gaborflow_storage.workspace.layout import Workspace
    from gaborflow_storage.workspace.registry import Registry

    job = Job.parse(place)
    if not wait:
        Registry.read(Workspace.open(place["workspace"])).require_current()
    run_server(job, Follower(job.workspace), host, port)


COMMANDS = (serve,)
