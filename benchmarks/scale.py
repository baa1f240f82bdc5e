"""Large runs, on perturbed LFW with no stacks stored. Memory is the driver's and the workers' together."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gaborflow import Model, load_recipe
from gaborflow_flows.jobs import Job
from gaborflow_flows.runtime.run import Run, running
from gaborflow_flows.stages.catalog import list_images
from gaborflow_flows.stages.extract import extract
from gaborflow_storage.sources.listing import Source

from large_set import grow
from measure import Finished, agree, data, gaborflow

GRAPH_RECIPES = ("gabor-nnda", "glsda", "glltsa")
SHARED_STAGES = ("catalog", "faces", "extract", "pca")


def _train(source: Path, workspace: Path, title: str, *options: str) -> Finished:
    run = gaborflow(
        "train", source, "--workspace", workspace, "--stacks", "none", "--no-prefect", "--json", *options, memory=True
    )
    print(f"{title}: {run.seconds:.1f} s, {run.peak_bytes / 1e9:.2f} GB ({run.stages})", flush=True)
    return run


def _compare(scratch: Path, images: range, *groups: Sequence[str]) -> None:
    """A group's first recipe runs from cold. The rest reuse its features and PCA, whose time counts for each."""
    source, workspace = grow(data("lfw"), scratch / "faces", images), scratch / "workspace"
    for group in groups:
        shared = None
        for recipe in group:
            run = _train(source, workspace, f"{recipe}, {images.stop:,}", "--recipe", recipe, "--force")
            own = sum(each["seconds"] for each in run.result["stages"] if each["stage"] in SHARED_STAGES)
            shared = own if shared is None else shared
            print(f"  from cold {run.seconds - own + shared:.1f} s; {_probe_times(run.result['model'])}", flush=True)
        shutil.rmtree(workspace)


def _probe_times(file: str) -> str:
    probes, seconds = sorted(data("lfw").glob("*/*"))[::80], []
    first = gaborflow("identify", probes[0], "--model", file).seconds
    model = Model.load(file)
    for probe in probes:
        start = time.perf_counter()
        model.identify(probe)
        seconds.append(time.perf_counter() - start)
    return f"the identify command {first:.2f} s; one probe in the loaded model {1000 * np.median(seconds):.1f} ms"


def recipes(scratch: Path) -> None:
    """The default at 8,000 and 100,000 images, and the theses' recipes at 100,000."""
    _compare(scratch, range(8000), ["default"])
    _compare(scratch, range(8000, 100_000), ["default"], ["gabor-eigenfaces"], GRAPH_RECIPES)


def nightly(scratch: Path) -> None:
    """A run on 100,000 images from cold, with no change, and with 1% new."""
    source, workspace = grow(data("lfw"), scratch / "faces", range(100_000)), scratch / "workspace"
    time.sleep(2)  # files younger than this are always hashed again
    cold, same = _train(source, workspace, "cold"), _train(source, workspace, "no change")
    grown = _train(grow(data("lfw"), source, range(100_000, 101_000)), workspace, "1% new")
    print(f"of a cold run: no change {same.seconds / cold.seconds:.1%}, 1% new {grown.seconds / cold.seconds:.1%}")
    again = _train(source, scratch / "cold", "cold, with the new images")
    probes = sorted(data("lfw").glob("*/*"))[::16]
    ours, theirs = (Model.load(run.result["model"]).identify(probes) for run in (grown, again))
    for what, answers in (("nightly", ours), ("cold", theirs)):
        right = np.mean([each.label == probe.parent.name for each, probe in zip(answers, probes, strict=True)])
        print(f"the {what} model gives {right:.1%} of {len(probes)} probes their name")
    pairs = list(zip(ours, theirs, strict=True))
    agree(all(a.label == b.label for a, b in pairs if a.label and b.label), "names")
    gap = np.median([abs(a.matches[0].distance / b.matches[0].distance - 1) for a, b in pairs])
    print(f"{sum(a.label != b.label for a, b in pairs)} are named by only one; distances differ by {gap:.1%} (median)")


def workers(scratch: Path) -> None:
    """Extraction of 30,000 images on one and two worker processes, and what the driver and scheduler spend on it."""
    source, seconds = Source(location=str(grow(data("lfw"), scratch / "faces", range(30_000)))), {}
    views = load_recipe().for_faces(aligned=False).stored_views
    for count in (1, 2):
        with running(Job(workspace=str(scratch / f"{count}"), workers=count), "extract") as run:
            list(run.cluster.map(abs, range(4)))  # starting the cluster costs the same for any number of images
            start = _cpu_seconds(run)
            catalog = list_images(run, source)
            listed = _cpu_seconds(run)
            extract(run, catalog, views, "none")
            spent, seconds[count] = (listed - start, _cpu_seconds(run) - listed), run.stages[-1].seconds
    print(f"one worker {seconds[1]:.1f} s, two {seconds[2]:.1f} s: {seconds[1] / seconds[2]:.2f}×")
    for stage, (driver, scheduler) in zip(("catalog", "extract"), 1e6 * np.array(spent) / 30_000, strict=True):
        print(f"µs an image to {stage}: driver {driver:.1f}, scheduler {scheduler:.1f}")
    print(f"in all {1e6 * np.sum(spent) / 30_000:.1f}, and a worker {1e6 * seconds[1] / 30_000:.0f} to extract")


def _cpu_seconds(run: Run) -> np.ndarray:
    """Of the driver, and of the scheduler's process."""
    scheduler = run.cluster.client.run_on_scheduler(time.process_time)
    return np.array([time.process_time(), scheduler])


def million(scratch: Path) -> None:
    """The default and the theses' recipes on 1,000,000 images. It takes 60 GB of disk."""
    _compare(scratch, range(10**6), ["default"], GRAPH_RECIPES)
