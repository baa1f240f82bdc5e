"""Large runs, on perturbed LFW with no stacks stored. Memory is the driver's and the workers' together."""

import shutil
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from gaborflow import Model, load_recipe
from gaborflow.numerics.engine import Threads
from gaborflow.rows import Rows
from gaborflow.search.neighbours import neighbours
from gaborflow_flows.jobs import Job
from gaborflow_flows.runtime.run import running
from gaborflow_flows.stages.catalog import list_images
from gaborflow_flows.stages.extract import extract
from gaborflow_storage.sources.listing import Source

from large_set import grow
from measure import Finished, agree, data, gaborflow, race


def _train(source: Path, workspace: Path, title: str, *options: str) -> Finished:
    run = gaborflow(
        "train", source, "--workspace", workspace, "--stacks", "none", "--no-prefect", "--json", *options, memory=True
    )
    print(f"{title}: {run.seconds:.1f} s, {run.peak_bytes / 1e9:.2f} GB ({run.stages})", flush=True)
    return run


def recipes(scratch: Path) -> None:
    """Four recipes from cold, at 10,000 and 100,000 images, and one exact neighbour search of that size alone."""
    for start, size in ((0, 10_000), (10_000, 100_000)):
        source = grow(data("lfw"), scratch / "faces", range(start, size))
        for recipe in ("default", "gabor-nnda", "glsda", "glltsa"):
            _train(source, scratch / "workspace", f"{recipe}, {size:,}", "--recipe", recipe)
            shutil.rmtree(scratch / "workspace")
        rows = Rows.of(np.random.default_rng(0).standard_normal((size, 1024), np.float32), Threads())
        print(
            f"a search among {size:,} × 1,024: {race({'': partial(neighbours, rows, 5)}, 1)[0]['']:.1f} s", flush=True
        )


def nightly(scratch: Path) -> None:
    """A run on 100,000 images from cold, with no change, and with 1% new."""
    source, workspace = grow(data("lfw"), scratch / "faces", range(100_000)), scratch / "workspace"
    time.sleep(2)  # files younger than this are always hashed again
    cold, same = _train(source, workspace, "cold"), _train(source, workspace, "no change")
    grown = _train(grow(data("lfw"), source, range(100_000, 101_000)), workspace, "1% new")
    print(f"of a cold run: no change {same.seconds / cold.seconds:.1%}, 1% new {grown.seconds / cold.seconds:.1%}")
    again = _train(source, scratch / "cold", "cold, with the new images")
    probes = sorted(data("lfw").glob("*/*"))[::16]
    ours, theirs = (
        [each.matches[0] for each in Model.load(run.result["model"]).identify(probes)] for run in (grown, again)
    )
    agree([match.label for match in ours] == [match.label for match in theirs], "names")
    gap = max(abs(a.distance - b.distance) for a, b in zip(ours, theirs, strict=True))
    print(f"{len(probes)} probes get the same names; distances differ by at most {gap:.1g}")


def workers(scratch: Path) -> None:
    """Extraction of 30,000 images on one and two worker processes, and what the driver and scheduler spend on it."""
    source, seconds = Source(location=str(grow(data("lfw"), scratch / "faces", range(30_000)))), {}
    for count in (1, 2):
        with running(Job(workspace=str(scratch / f"{count}"), workers=count), "extract") as run:
            start = _cpu_seconds()
            catalog = list_images(run, source)
            listed = _cpu_seconds()
            extract(run, catalog, load_recipe().for_faces(aligned=False).stored_views, "none")
            spent, seconds[count] = (listed - start, _cpu_seconds() - listed), run.stages[-1].seconds
    print(f"one worker {seconds[1]:.1f} s, two {seconds[2]:.1f} s: {seconds[1] / seconds[2]:.2f}×")
    catalog_cost, extract_cost, worker_cost = (1e6 * each / 30_000 for each in (*spent, seconds[1]))
    print(f"µs an image: driver and scheduler {catalog_cost:.0f} to catalog and {extract_cost:.0f} to extract")
    print(f"a worker {worker_cost:.0f} to extract, so they can feed {worker_cost / extract_cost:.0f} workers")


def _cpu_seconds() -> float:
    return sum(psutil.Process().cpu_times()[:2])  # the scheduler is a thread of this process


def million(scratch: Path) -> None:
    """The default recipe on 1,000,000 images. It takes 60 GB of disk."""
    _train(grow(data("lfw"), scratch / "faces", range(10**6)), scratch / "workspace", "default, 1,000,000")
