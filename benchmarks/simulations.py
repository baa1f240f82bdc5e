"""Simulations of runs that are too large for one machine.

The driver's code is the real one. The images do not exist: each task is replaced by one that makes up a result of the
real kind and size.
"""

import asyncio
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from gaborflow import load_recipe
from gaborflow.archive import write_archive
from gaborflow.numerics.resources import one_blas_thread
from gaborflow.rows import Rows
from gaborflow_flows.runtime.cluster import Cluster
from gaborflow_flows.runtime.run import Run, directly
from gaborflow_flows.stages.batches import extract_batch
from gaborflow_flows.stages.catalog import list_images
from gaborflow_flows.stages.extract import extract
from gaborflow_storage.coded import Coded
from gaborflow_storage.files import Files, Stat
from gaborflow_storage.sources import folders, hashing
from gaborflow_storage.sources.entries import Entry
from gaborflow_storage.sources.entry_table import EntryTable, Shard
from gaborflow_storage.sources.label_rules import Clue
from gaborflow_storage.sources.listing import Listing, Source
from gaborflow_storage.workspace.catalogs import save_catalog
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.stores.blocks import keep_in
from gaborflow_storage.workspace.stores.dataset import Dataset
from gaborflow_storage.workspace.stores.inventory import Batch, Written
from gaborflow_storage.workspace.stores.segments import Segment, block_of

from large_set import grow
from measure import data

EACH = 100  # images in a person's folder
VIEWS = load_recipe().for_faces(aligned=False).stored_views
SPAWN = multiprocessing.get_context("spawn")


def _hex(count: int, digits: int) -> np.ndarray:
    return np.frombuffer(np.random.default_rng().bytes(count * digits // 2).hex().encode(), f"S{digits}")


@cache
def _typical(people: int) -> Listing:
    """The real listing of so many folders, with paths and stamps of a usual length."""
    stamps, entries = np.random.default_rng(0).integers(10**9, size=(people * EACH, 2)).tolist(), []
    for n, (size, moment) in enumerate(stamps):
        path = f"/mnt/photographs/faces/Person_Number_{n // EACH:06}/IMG_{moment % 10**7:07}.jpg"
        stamp = f"{size % 10**5}:1700000000{moment:09}:1700000000{moment:09}:{10**8 + n}"
        entries.append(Entry(path, Stat(path, size % 10**5, stamp, True), chosen=False))
    return Listing.of(Source(location="/mnt/photographs/faces"), entries, prefix="/mnt/photographs/faces/")


def _walk(share: folders.Share) -> tuple[Listing, list[str]]:
    """A folder's files have the same ids every night."""
    names, typical = [Path(folder).name for folder in share.folders], _typical(len(share.folders))
    ids = b"".join(np.random.default_rng(int(name[1:])).bytes(16 * EACH) for name in names)
    shards = [Shard(bytes(bytearray(packed)), rows.copy()) for packed, rows in typical.entries.shards]
    return replace(
        typical,
        entries=replace(typical.entries, shards=shards),
        versions=typical.versions._replace(ids=np.frombuffer(ids, "S16")),
        clues=Coded([Clue(name, typical.clues.values[0].found) for name in names], typical.clues.codes),
    ), []


def _hash(entries: EntryTable) -> hashing.Headers:
    return hashing.Headers(_hex(len(entries), 32), np.full((len(entries), 2), 64, np.int32), {})


def _extract(batch: Batch) -> Written:
    count = len(batch.positions)
    columns = (list(map(bytes.decode, each.tolist())) for each in (batch.faces.keys, _hex(count, 16), _hex(count, 16)))
    return Written(Segment.new(batch.features, *columns, {}), None, {})


# For each real task, the one that stands in for it, and the images in its item.
STAND_INS = {
    folders._walk: (_walk, lambda share: EACH * len(share.folders)),
    hashing._read_batch: (_hash, len),
    extract_batch: (_extract, lambda batch: len(batch.positions)),
}


def _real(task: Callable[..., Any]) -> Callable[..., Any]:
    return task.func if isinstance(task, partial) else task


def _people(folder: Path, numbers: range) -> Source:
    for number in numbers:
        (folder / f"p{number}").mkdir(parents=True)
    return Source(location=str(folder))


def _catalog_and_extract(cluster: Cluster, source: Source, workspace: Path) -> tuple[Run, Dataset]:
    run = Run(Workspace.open(str(workspace), create=True), cluster, lambda: None, directly)
    with patch.object(Files, "free_bytes", lambda *_: float("inf")):
        return run, extract(run, list_images(run, source), VIEWS, "none")


class Imagined(Cluster):
    """Runs the stand-ins in this process, and counts their time apart."""

    seconds = 0.0

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        for item in items:
            start = time.process_time()
            result = STAND_INS[_real(function)][0](item)
            if isinstance(result, Written):  # for the next night to read
                result.features.commit()
            self.seconds += time.process_time() - start
            yield result

    @property
    def memory(self) -> int:
        return 2**31


def ten_million(scratch: Path) -> None:
    """A simulation: the driver's memory and time to catalog and plan 10,000,000 images, from cold and with 1% new."""
    people = 10**7 // EACH
    for title, numbers in (("cold", range(people)), ("1% new", range(people, people + people // 100))):
        night = SPAWN.Process(target=_night, args=(title, _people(scratch / "faces", numbers), scratch / "workspace"))
        night.start()
        night.join()


def _night(title: str, source: Source, workspace: Path) -> None:
    cluster, start = Imagined(None, workers=256), time.process_time()
    _, dataset = _catalog_and_extract(cluster, source, workspace)
    seconds, peak = time.process_time() - start - cluster.seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{title}: {len(dataset):,} images, {dataset.extracted:,} extracted; the driver peaks at "
        f"{peak * 1024 / 1e9:.2f} GB and spends {seconds:.0f} s, {1e6 * seconds / len(dataset):.1f} µs an image",
        flush=True,
    )


class Timed(Cluster):
    """Runs the real tasks in this process, and keeps the seconds that each kind took."""

    def __init__(self) -> None:
        super().__init__(None, workers=1)
        self.seconds = dict.fromkeys(STAND_INS, 0.0)

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        for item in items:
            start = time.process_time()
            with one_blas_thread():
                result = function(item)
            self.seconds[_real(function)] += time.process_time() - start
            yield result


class Sleeping(Cluster):
    """Sends the stand-ins through Dask. Each first sleeps for as long as the real task would take."""

    def __init__(self, scheduler: str, workers: int, seconds_an_image: dict[Callable[..., Any], float]) -> None:
        super().__init__(scheduler, workers)
        self.seconds_an_image = seconds_an_image

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        if not items:
            return iter(())
        return super().map(partial(_slowly, self.seconds_an_image[_real(function)], *STAND_INS[_real(function)]), items)


def _slowly(seconds_an_image: float, stand_in: Callable[[Any], Any], images: Callable[[Any], int], item: Any) -> Any:
    time.sleep(seconds_an_image * images(item))
    return stand_in(item)


def _warm_up(_: int) -> None:
    """Have the workers' process import what the stand-ins need."""
    block_of("cache/features/any/segment")


def hundreds(scratch: Path, workers: int = 200, images: int = 1_000_000) -> None:
    """A simulation: Dask's real scheduler and 200 workers, whose tasks only sleep for their measured time."""
    costs = _seconds_an_image(scratch)
    print(
        "µs an image on a worker: {:.0f} to list, {:.0f} to hash, {:.0f} to extract".format(
            *1e6 * np.array([*costs.values()])
        )
    )
    source = _people(scratch / "people", range(images // EACH))
    with _dask(workers) as address, Sleeping(address, workers, costs) as cluster:

        def cpu_seconds() -> np.ndarray:
            return np.array([time.process_time(), cluster.client.run_on_scheduler(time.process_time)])

        list(Cluster.map(cluster, _warm_up, range(2)))
        start = cpu_seconds()
        time.sleep(5)
        idle = (cpu_seconds() - start) / 5  # the share of a core that heartbeats take, however long a run is
        start, began = cpu_seconds(), time.perf_counter()
        run, dataset = _catalog_and_extract(cluster, source, scratch / "workspace")
        driver, scheduler = spent = cpu_seconds() - start - idle * (time.perf_counter() - began)
    work = images * sum(costs.values())
    catalog_seconds, extract_seconds = (stage.seconds for stage in run.stages)
    print(
        f"{images:,} images on {workers} workers: catalog {catalog_seconds:.1f} s, extract {extract_seconds:.1f} s, "
        f"which keeps {images * costs[extract_batch] / extract_seconds:.0f} busy, though all share one process here"
    )
    print(
        f"µs an image: driver {1e6 * driver / images:.1f}, scheduler {1e6 * scheduler / images:.1f} beside "
        f"{idle[1]:.0%} of a core for heartbeats; with a core each they keep {min(work * (1 - idle) / spent):.0f} busy"
    )
    later = _later_stages(run.workspace, dataset, workers)
    shown = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in later.items())
    print(f"the driver's own work in later stages, scaled from a sample and less the solves: {shown}")
    print(f"so {max(later, key=later.__getitem__)} limits the run next")


def _seconds_an_image(scratch: Path, images: int = 2048) -> dict[Callable[..., Any], float]:
    """Of each real task. The first round is there to load the compiled code."""
    source = Source(location=str(grow(data("lfw"), scratch / "faces", range(images))))
    for name, only in (("first", "/1..\\.jpg"), ("second", None)):
        _catalog_and_extract(timed := Timed(), source.model_copy(update={"only": only}), scratch / name)
    return {task: seconds / images for task, seconds in timed.seconds.items()}


def _later_stages(workspace: Workspace, dataset: Dataset, workers: int, sample: int = 50_000) -> dict[str, float]:
    """The seconds that no worker can take from the driver, and that grow with the images or the workers."""
    half = VIEWS.width // 2  # with mirror images, the covariance has two blocks of this side
    total = np.ones((half, half), np.float32)
    sums, start = keep_in(workspace / "scratch", total), time.process_time()
    np.add(total, sums.load(), out=total)
    pca = 2 * min(workers, len(dataset) // half) * (time.process_time() - start)

    some = dataset.restricted(dataset.catalog.faces.keys[:sample])
    some.rows = rows = Rows.of(np.ones((sample, 1024), np.float32))
    start = time.process_time()
    write_archive(workspace / "scratch/model", {}, {"rows": rows, "names": some.faces.images.names})
    save_catalog(workspace, some.catalog)
    return {"pca": pca, "gallery": (time.process_time() - start) * len(dataset) / sample}


@contextmanager
def _dask(workers: int) -> Iterator[str]:
    """The address of a scheduler in one process, whose workers are all in another."""
    with ExitStack() as stack:

        def started(*arguments: Any) -> str:
            ours, theirs = SPAWN.Pipe()
            (process := SPAWN.Process(target=_serve, args=(theirs, *arguments))).start()
            theirs.close()
            stack.callback(process.join)
            stack.callback(process.kill)
            return ours.recv()

        yield started(started(), workers)


def _serve(reply: Connection, scheduler: str | None = None, workers: int = 0) -> None:
    """The scheduler has Dask's usual settings. So many workers in one process cannot afford to watch themselves."""
    import logging

    import dask.config
    from distributed import Scheduler, Worker

    async def serve() -> None:
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
        if scheduler:
            dask.config.set(
                {"distributed.admin.tick.interval": "1h", "distributed.admin.system-monitor.interval": "1h"}
            )
            dask.config.set({"distributed.worker.profile.enabled": False})
            await asyncio.gather(*(Worker(scheduler, nthreads=1, memory_limit=0, **loopback) for _ in range(workers)))
        reply.send(scheduler or (await Scheduler(port=0, **loopback)).address)
        await asyncio.Event().wait()

    logging.disable(logging.WARNING)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(serve())
