"""Importing and calling gaborflow leaves the caller's process as it was."""

import subprocess
import sys

from drawn import draw_people

PROGRAM = """
import ast, ctypes, gc, logging, os, signal, sys, warnings
from concurrent.futures import ThreadPoolExecutor

# Other libraries make changes of their own as they are imported.
import dask.config, distributed, numba, scipy.linalg, scipy.sparse.linalg, threadpoolctl, zarr

def state():
    return {
        "built-ins": (ast.parse, sys._current_frames),
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
        "BLAS": [each["num_threads"] for each in threadpoolctl.threadpool_info()],
        "collector": (gc.isenabled(), gc.get_threshold()),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "logging": list(logging.getLogger().handlers + logging.getLogger("gaborflow").handlers),
        "Dask": dask.config.get("distributed.admin.large-graph-warning-threshold"),
    }

threadpoolctl.threadpool_limits(2)
before = state()

from gaborflow_flows import training
from gaborflow_flows.jobs import TrainJob
from gaborflow_flows.runtime.own_process import prepare_process

def train(workers):
    job = TrainJob(data="faces", workspace=f"workspace-{workers}", workers=workers, recipe="eigenfaces")
    return training.train(job).extracted

with ThreadPoolExecutor(2) as pool:
    assert list(pool.map(train, [None, 1])) == [80, 80]
assert prepare_process.cache_info().misses == 0  # it alone touches the allocator
after = state()
print(*(name for name in before if before[name] != after[name]), sep=", ", end="")
"""


def test_overlapping_runs_on_threads_and_on_processes_change_nothing(tmp_path):
    draw_people(tmp_path / "faces", range(8), range(10))
    run = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, ""), run.stderr
