"""A Dask cluster on this machine, which only the run that started it can use.

Whoever reaches Dask's ports can run code, and every user of a machine reaches its loopback. So each connection needs
TLS keys that are made for the run. The scheduler has a process of its own, because it changes the environment of the
one that it starts in.
"""

import logging
import os
import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from gaborflow.errors import GaborflowError, InputError
from gaborflow_flows.runtime.own_process import prepare_process
from gaborflow_storage.companions import Companion

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("gaborflow")

_SETTINGS = {  # tasks bound their own memory, and leave nothing that is worth spilling
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.http.routes": [],  # web pages ask for no key
    # At Dask's own rates, these checks cost the scheduler's process more than all of a run's tasks.
    "distributed.admin.tick.interval": "2s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.admin.tick.limit": "60s",
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.scheduler.active-memory-manager.start": False,
}
_UNWATCHED = {"distributed.scheduler.http.routes": [], "distributed.admin.system-monitor.interval": "60s"}


@contextmanager
def local_client(processes: int, dashboard: int | None) -> Iterator["Client"]:
    """A client of so many new workers, whose dashboard is served if it is given a port."""
    if dashboard is not None and not find_spec("bokeh"):
        raise InputError("Dask's dashboard needs bokeh: install gaborflow with its dashboard extra")
    reader, writer = os.pipe()
    with open(reader, "rb") as replies, Companion(_serve, processes, dashboard, writer, descriptors=[writer]) as host:
        os.close(writer)
        from distributed import Client  # while the cluster starts

        try:
            address, keys, link = pickle.load(replies)
        except EOFError:
            host.process.wait()
            raise GaborflowError(f"the local Dask cluster did not start: {host.last_words()}") from None
        if dashboard is not None:
            log.warning("Dask's dashboard is at %s", link)
        with Client(address, security=keys, set_as_default=False, direct_to_workers=True) as client:
            yield client


def _serve(stop: threading.Event, processes: int, dashboard: int | None, writer: int) -> None:
    import dask.config
    import distributed.scheduler
    from distributed import LocalCluster, Security

    prepare_process()
    dask.config.set(_SETTINGS)
    if dashboard is None:
        dask.config.set(_UNWATCHED)
        # Heartbeats have no setting. Here they only feed the dashboard, since a dead worker's connection closes.
        distributed.scheduler.heartbeat_interval = lambda n: 10
    with (
        tempfile.TemporaryDirectory(prefix="gaborflow-dask-") as private,  # workers import from their folders
        LocalCluster(
            n_workers=processes,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tls://",
            security=Security.temporary(),
            dashboard_address=f"127.0.0.1:{dashboard or 0}",
            scheduler_kwargs={"dashboard": dashboard is not None},
            local_directory=private,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        link = None if dashboard is None else cluster.dashboard_link
        with open(writer, "wb") as replies:
            pickle.dump((cluster.scheduler_address, cluster.security, link), replies)
        stop.wait()
