"""Real Dask processes, and real deaths."""

import asyncio
import gc
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import fsspec
import httpx
import numpy as np
import psutil
import pytest
from distributed import LocalCluster, Security
from distributed.comm import connect

from gaborflow import GaborflowError, InputError, Model
from gaborflow_flows.jobs import Job
from gaborflow_flows.runtime import workers
from gaborflow_flows.runtime.cluster import Cluster
from gaborflow_flows.runtime.run import running
from gaborflow_storage.workspace.stores.blocks import keep_in
from gaborflow_storage.workspace.stores.segments import Family

from drawn import SMALL, draw, draw_people
from services import BIN, Dask, alive, free_port, started, wait_for


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    return draw_people(tmp_path_factory.mktemp("crowd"), range(40), range(10))


def records(workspace):
    return list(workspace.glob("cache/features/*/*.json"))


def test_workers_may_be_killed_and_join_during_a_run(cli, crowd, tmp_path, workspace, stack):
    dask = Dask(tmp_path, stack)
    first = dask.add_worker("--no-nanny")
    run = stack.enter_context(
        started(BIN / "gaborflow", "train", crowd, "--no-prefect", "--scheduler", dask.address, log="log")
    )
    wait_for(lambda: records(workspace), pause=0.005)
    first.kill()
    assert run.poll() is None
    dask.add_worker()
    assert run.wait() == 0, (tmp_path / "log").read_text()
    cli("train", crowd, "--workspace", "local")
    assert cli.matches(crowd / "p3") == cli.matches(crowd / "p3", "--workspace", "local")
    assert cli.nearest(crowd, "--scheduler", dask.address) == cli.nearest(crowd)


def test_a_worker_of_another_version_or_without_the_data_is_named(cli, faces, tmp_path, stack, workspace):
    dask, other = Dask(tmp_path, stack), tmp_path / "other/gaborflow-9.9.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Name: gaborflow\nVersion: 9.9\n")
    worker = dask.add_worker("--no-nanny", env={"PYTHONPATH": str(other.parent)})
    assert "worker tcp://127.0.0.1" in (message := cli.error("train", faces, "--scheduler", dask.address, status=1))
    assert "has gaborflow 9.9" in message
    worker.kill(), worker.wait()
    dask.add_worker("--no-nanny")
    fsspec.filesystem("memory").put(str(faces), "/only-here", recursive=True)
    assert "cannot see memory://only-here" in cli.error("train", "memory://only-here", "--scheduler", dask.address)
    assert not records(workspace)
    assert cli.train("memory://only-here")["people"] == 4


def test_a_batch_that_keeps_killing_workers_is_named():
    def die_on(item):
        return os._exit(1) if item == "the bad batch" else item

    before = dict(os.environ)
    with Cluster(None, 1) as cluster, pytest.raises(GaborflowError, match=r"the bad batch killed \d workers"):
        list(cluster.map(die_on, ["fine", "the bad batch"]))
    assert dict(os.environ) == before


def test_garbage_collection_cannot_freeze_dasks_profiler_or_fail_threads_that_load_arrays(tmp_path, stack):
    def litter(seconds):
        gc.set_threshold(1)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            cycle = [threading.local()]
            cycle.append(cycle)
            del cycle
            sys._current_frames()  # what the profiler does every 10 ms
        return "alive"

    def load(depth):
        if depth:
            return load(depth - 1)
        sys.setswitchinterval(1e-6)
        return sum(block.load().sum() for _ in range(300))

    block, dask = keep_in(str(tmp_path), np.ones(2)), Dask(tmp_path, stack)
    dask.add_worker("--no-nanny", "--nthreads", 4)
    with Cluster(dask.address, 1) as cluster:
        assert list(cluster.map(litter, [0.5])) == ["alive"]
        assert list(cluster.map(load, range(8))) == [600] * 8


def listening():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {each.laddr for process in family for each in process.net_connections() if each.status == "LISTEN"}


def test_a_small_run_opens_no_port():
    before = listening()
    with Cluster(None, None) as cluster:
        assert list(cluster.map(lambda _: listening(), range(2))) == [before] * 2


def test_a_local_cluster_listens_on_loopback_and_admits_only_its_own_keys():
    before = listening()
    with Cluster(None, 1) as cluster:
        assert list(cluster.map(abs, range(-50, 0))) == list(range(50, 0, -1))
        assert {each.ip for each in listening() - before} == {"127.0.0.1"}
        (worker,) = cluster.client.scheduler_info()["workers"].values()
        addresses = [cluster.client.scheduler.address, *cluster.client.nthreads(), worker["nanny"]]
        assert all(address.startswith("tls://") for address in addresses)
        ours, stranger = cluster.client.security, Security.temporary()
        stranger.tls_ca_file = ours.tls_ca_file  # it trusts the cluster, so only the cluster can refuse

        async def greet(address, keys):
            with suppress(OSError):
                await (await connect(address, timeout=2, **keys.get_connection_args("client"))).close()
                return True
            return False

        assert all(asyncio.run(greet(address, ours)) for address in addresses)
        assert not any(asyncio.run(greet(address, stranger)) for address in addresses)
        pages = {each.port for each in listening() - before} - {int(each.rpartition(":")[2]) for each in addresses}
        assert {httpx.get(f"http://127.0.0.1:{port}/metrics").status_code for port in pages} == {404}


def test_the_dashboard_opens_on_loopback_when_it_is_asked_for(tmp_path):
    with pytest.raises(InputError, match="that scheduler serves its own"):
        Job.parse({"scheduler": "tcp://127.0.0.1:1", "dashboard": 8787})
    with running(
        Job(workspace=str(tmp_path / "workspace"), workers=1, dashboard=(port := free_port())), "train"
    ) as run:
        cluster = run.cluster
        assert list(cluster.map(abs, [-1, -2])) == [1, 2]
        assert ("127.0.0.1", port) in listening()
        assert "Bokeh" in httpx.get(f"http://127.0.0.1:{port}/status", timeout=60).text


def test_an_adaptive_cluster_with_no_worker_is_woken(monkeypatch):
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=0, threads_per_worker=1, processes=False, scheduler_kwargs={"dashboard": False}, **options
    ) as dask:
        monkeypatch.setenv("GABORFLOW_PATIENCE", "1")
        with Cluster(dask.scheduler_address, None) as cluster, pytest.raises(GaborflowError, match="no worker for 1 s"):
            cluster.check_workers([])
        monkeypatch.setenv("GABORFLOW_PATIENCE", "60")
        monkeypatch.setattr(workers, "prepare_process", lambda: pytest.fail("these workers are the caller's threads"))
        dask.adapt(minimum=0, maximum=2, interval="0.2s")
        with Cluster(dask.scheduler_address, 2) as cluster:
            cluster.check_workers([])
            assert list(cluster.map(abs, [-1, -2])) == [1, 2]


def test_a_lost_scheduler_is_one_error(crowd, tmp_path, workspace, stack):
    dask, log = Dask(tmp_path, stack), tmp_path / "log"
    dask.add_worker("--no-nanny")
    wait_for(lambda: "Registered to" in (tmp_path / "dask.log").read_text())
    command = (BIN / "gaborflow", "train", crowd, "--no-prefect", "--scheduler", dask.address)
    run = stack.enter_context(
        started(*command, cwd=tmp_path, log=log, env={"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s"})
    )
    wait_for(lambda: "catalog: " in log.read_text(), pause=0.005)
    dask.scheduler.kill()
    assert run.wait() == 1
    *stages, error = log.read_text().splitlines()
    assert error.startswith(f"error: lost the Dask scheduler at {dask.address}")
    assert all(line.startswith(("Waiting", "catalog: ", "faces: ")) for line in stages), stages


KILLS = int(os.environ.get("GABORFLOW_TEST_KILLS", 3))


@pytest.mark.timeout(60 * KILLS + 60)
def test_a_driver_killed_at_any_moment_harms_nothing_and_resumes(cli, crowd, tmp_path, workspace):
    cli("train", crowd, "--only", "^p1", "--workspace", "start")
    old, command = (
        cli.matches(crowd / "p1", "--workspace", "start"),
        (BIN / "gaborflow", "train", crowd, "--no-prefect"),
    )
    shutil.copytree("start", workspace)
    began = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    duration, new, moments = time.monotonic() - began, cli.matches(crowd / "p1"), random.Random(0)
    assert new != old
    for kill in range(KILLS):
        shutil.rmtree(workspace)
        shutil.copytree("start", workspace)
        with started(*command):
            time.sleep(duration * (kill + moments.random()) / KILLS)
        assert cli.matches(crowd / "p1") in (old, new)
        families = [next(workspace.glob(f"cache/{kind}/*")) for kind in ("features", "stacks")]
        stored = [{key for each in Family.scan(str(url)).segments for key in each.keys} for url in families]
        assert cli("train", crowd)["extracted"] == 400 - len(set.intersection(*stored))
        assert cli.matches(crowd / "p1") == new
        assert cli("check")["ok"]


def test_a_second_run_waits_for_the_holder_and_a_dead_holder_blocks_nobody(cli, faces, tmp_path, workspace, stack):
    cli.train(faces)
    holder = stack.enter_context(started(BIN / "gaborflow", "forget", "p1", stdin=subprocess.PIPE, log="holder"))
    wait_for(lambda: "Go on?" in (tmp_path / "holder").read_text())
    draw_people(faces, [5])
    commands = [("train", faces, "--no-prefect", *SMALL), ("enroll", "Ada", draw(tmp_path / "ada.png", 9))]
    waiters = [stack.enter_context(started(BIN / "gaborflow", *command, log="log")) for command in commands]
    wait_for(lambda: (tmp_path / "log").read_text().count(f"held by gaborflow forget, process {holder.pid}") == 2)
    assert set(cli.nearest(faces / "p2")) == {"p2"}
    holder.kill()
    assert [each.wait() for each in waiters] == [0, 0]
    assert Model.load(cli("status")["model"]).labels == ("Ada", "p1", "p2", "p3", "p4", "p5")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_running_after_a_signal(crowd, tmp_path, workspace, stop):
    command = (BIN / "gaborflow", "train", crowd, "--workers", 2, "--recipe", "gabor-nnda")
    with started(*command, cwd=tmp_path, log=tmp_path / "log", start_new_session=True) as run:
        wait_for(lambda: records(workspace), pause=0.005)
        children = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, stop) if stop == signal.SIGINT else run.send_signal(stop)
        assert run.wait(60) != 0
        assert len(children) >= 3  # the Prefect server and the workers
        wait_for(lambda: not any(map(alive, children)), 30)
    assert "Traceback" not in (tmp_path / "log").read_text()
