"""Run one gaborflow command on Dask workers that are SLURM jobs, and cancel them afterwards.

    python deploy/slurm.py --jobs 8 --cores 16 --memory 48GB --host LOGIN_NODE -- train /shared/faces

The command waits for as long as the jobs are queued, and a job that ends, as at its walltime, is replaced.

The scheduler runs here. Every connection needs TLS keys made for this run, which lie in a private folder
below the working directory, so that must be on a disk that the compute nodes share.
"""

import argparse
import getpass
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Security

POLL_SECONDS = 10
FOR_EVER = str(10**9)  # seconds


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", required=True, help="this machine's address, as the compute nodes reach it")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--cores", type=int, default=1, help="of each job, which runs a worker on each")
    parser.add_argument("--memory", default="3GB", help="of each job")
    parser.add_argument("--walltime", default="04:00:00")
    parser.add_argument("--partition")
    parser.add_argument("--account")
    parser.add_argument("command", nargs="+", help="gaborflow's arguments, after --")
    return parser.parse_args()


def client_environment(security: Security, folder: Path) -> dict[str, str]:
    """Dask's settings for a client of a cluster with these keys."""
    environment = {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    keys = {
        "CA_FILE": security.tls_ca_file,
        "CLIENT__CERT": security.tls_client_cert,
        "CLIENT__KEY": security.tls_client_key,
    }
    for setting, text in keys.items():
        (folder / setting).write_text(text)
        environment[f"DASK_DISTRIBUTED__COMM__TLS__{setting}"] = str(folder / setting)
    return environment


def ended_jobs(cluster: SLURMCluster) -> list[str]:
    """The cluster's jobs that SLURM neither queues nor runs. None, if SLURM does not answer."""
    jobs = {name: job.job_id for name, job in list(cluster.workers.items()) if job.job_id}
    command = ["squeue", "--noheader", "--all", "--format=%i", "--user", getpass.getuser()]
    queue = subprocess.run(command, capture_output=True, text=True, check=False)
    if queue.returncode:
        return []
    return [name for name, job_id in jobs.items() if job_id not in queue.stdout.split()]


def supervise(run: subprocess.Popen, cluster: SLURMCluster, jobs: int) -> int:
    """Keep so many jobs submitted until the run ends, and give its exit status."""
    ended_without_workers = 0
    while True:
        with suppress(subprocess.TimeoutExpired):
            return run.wait(POLL_SECONDS)
        ended = ended_jobs(cluster)
        ended_without_workers = 0 if cluster.scheduler_info["workers"] else ended_without_workers + len(ended)
        if ended_without_workers >= 3 * jobs:
            print("error: the jobs keep ending before a worker joins: see their slurm-*.out", file=sys.stderr)
            return 1
        cluster.sync(cluster.scale_down, ended)
        cluster.scale(jobs=jobs)


def main() -> int:
    options, security = parse_arguments(), Security.temporary()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix=".gaborflow-keys-", dir=Path.cwd()) as folder:
        environment = {"GABORFLOW_PATIENCE": FOR_EVER} | os.environ | client_environment(security, Path(folder))
        with SLURMCluster(
            n_workers=options.jobs * options.cores,
            cores=options.cores,
            processes=options.cores,
            memory=options.memory,
            walltime=options.walltime,
            queue=options.partition,
            account=options.account,
            job_name="gaborflow",
            security=security,
            shared_temp_directory=folder,
            scheduler_options={"host": options.host, "dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--dashboard-address", "127.0.0.1:0"],
        ) as cluster:
            command = [
                sys.executable,
                "-m",
                "gaborflow_flows",
                *options.command,
                "--scheduler",
                cluster.scheduler_address,
            ]
            with subprocess.Popen(command, env=environment) as run:
                try:
                    return supervise(run, cluster, options.jobs)
                finally:
                    run.terminate()


if __name__ == "__main__":
    sys.exit(main())
