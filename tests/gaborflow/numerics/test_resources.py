import math

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from gaborflow.numerics import resources
from gaborflow.numerics.engine import Threads


def linux(root, membership, files):
    files = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def version_1(quota):
    return {"cpu,cpuacct/cpu.cfs_quota_us": f"{quota}\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/pod/box\n", {"pod/cpu.max": "50000 100000\n", "pod/box/cpu.max": "300000 100000\n"}, 0.5),
        ("5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n", version_1(150000), 1.5),
        ("4:cpu,cpuacct:/\n", version_1(-1), math.inf),
    ],
)
def test_the_quota_is_the_least_above_this_process(tmp_path, membership, files, quota):
    assert resources.cpu_quota(linux(tmp_path, membership, files)) == quota


@pytest.mark.parametrize(("quota", "cores"), [(0.5, 1), (2, 2), (2.5, 3), (math.inf, 96)])
def test_a_quota_limits_the_cores_of_a_large_node(monkeypatch, quota, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(96), raising=False)
    monkeypatch.setattr(resources, "cpu_quota", lambda: quota)
    assert Threads().slots == cores


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job", "job/memory.max"), ("5:memory:/", "memory/memory.limit_in_bytes")]
)
def test_a_jobs_share_limits_the_memory(tmp_path, line, file):
    assert resources.memory_limit(linux(tmp_path, line, {file: "1000000\n"})) == 1_000_000


def test_overlapping_calls_give_blas_its_threads_back():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2):
        first, second = Threads().map(abs, [-1, -2]), Threads().map(abs, [-3, -4])
        assert (next(first), next(second), list(first)) == (1, 3, [2])
        assert threads() == {1}
        assert list(second) == [4]
        assert threads() == {2}
