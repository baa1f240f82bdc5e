"""The launcher, on a one-node SLURM of the test's own."""

import getpass
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gaborflow import Model

from drawn import SMALL
from services import free_port, program, started, wait_for

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/none
CredType=cred/none
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1
MailProg=/bin/true
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=test Nodes={host} Default=YES State=DOWN
"""


def queued():
    return subprocess.check_output(["squeue", "--noheader", "--format=%i"], text=True).split()


def test_the_launcher_replaces_a_job_trains_over_tls_and_cancels_its_jobs(faces, tmp_path, stack, monkeypatch):
    controller, host = program("slurmctld"), socket.gethostname().partition(".")[0]
    if not socket.gethostbyname(host).startswith("127."):
        pytest.skip("SLURM binds the host name's address, which here is not loopback")
    (folder := tmp_path / "slurm").mkdir()
    (folder / "slurm.conf").write_text(
        CONFIGURATION.format(host=host, ports=[free_port(), free_port()], user=getpass.getuser(), folder=folder)
    )
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    for daemon in (controller, program("slurmd")):
        stack.enter_context(started(daemon, "-D", log=folder / "log"))
    wait_for(lambda: "idle " in subprocess.run(["sinfo"], capture_output=True, text=True).stdout, 60)

    launcher = [sys.executable, Path(__file__).parents[2] / "deploy/slurm.py", "--host", "127.0.0.1", "--"]
    arguments = ("train", faces, "--no-prefect", "--workers", "2", *SMALL)
    run = stack.enter_context(started(*launcher, *arguments, cwd=tmp_path, log=tmp_path / "log"))
    first, _ = wait_for(lambda: len(jobs := queued()) == 2 and jobs)
    subprocess.run(["scancel", first], check=True)
    wait_for(lambda: len(jobs := queued()) == 2 and first not in jobs)
    subprocess.run(["scontrol", "update", "PartitionName=test", "State=UP"], check=True)
    assert run.wait() == 0
    assert Model.load(next(tmp_path.glob("gaborflow-workspace/models/*"))).labels == ("p1", "p2", "p3", "p4")
    logs = [log.read_text() for log in tmp_path.glob("slurm-*.out")]
    assert ["Registered to:" in log and "tls://127.0.0.1" in log for log in logs] == [True, True]
    wait_for(lambda: not queued(), 60)
    assert not list(tmp_path.glob(".gaborflow-keys-*"))
