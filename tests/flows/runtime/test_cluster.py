"""Real Dask processes, and real deaths."""

import gc
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time

import fsspec
import numpy as np
import psutil
import pytest

from gaborflow import GaborflowError, Model
from gaborflow_flows.runtime.cluster import Cluster
from gaborflow_storage.workspace.cache import keep_in
from gaborflow_storage.workspace.stores.segments import Family

from drawn import SMALL, draw, draw_people
from services import BIN, Dask, alive, started, wait_for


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


def test_dasks_profiler_cannot_freeze_a_worker_that_is_collecting_garbage(tmp_path, stack):
    def litter(seconds):
        gc.set_threshold(1)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            cycle = [threading.local()]
            cycle.append(cycle)
            del cycle
            sys._current_frames()  # what the profiler does every 10 ms
        return "alive"

    dask = Dask(tmp_path, stack)
    dask.add_worker("--no-nanny")
    with Cluster(dask.address, 1) as cluster:
        assert list(cluster.map(litter, [0.5])) == ["alive"]


def test_a_workers_threads_load_arrays_together_while_garbage_is_collected(tmp_path, stack):
    def load(depth):
        if depth:
            return load(depth - 1)
        gc.set_threshold(1), sys.setswitchinterval(1e-6)
        return sum(block.load().sum() for _ in range(300))

    block, dask = keep_in(str(tmp_path), np.ones(2)), Dask(tmp_path, stack)
    dask.add_worker("--no-nanny", "--nthreads", 4)
    with Cluster(dask.address, 1) as cluster:
        assert list(cluster.map(load, range(8))) == [600] * 8


def test_a_local_cluster_listens_only_on_loopback():
    with Cluster(None, 2) as cluster:
        assert list(cluster.map(abs, range(-50, 0))) == list(range(50, 0, -1))
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        assert {
            each.laddr.ip for process in family for each in process.net_connections() if each.status == "LISTEN"
        } == {"127.0.0.1"}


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
