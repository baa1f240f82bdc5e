"""Whole commands against their peers, and against the size of their job."""

import os
import secrets
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from gaborflow import GaborFeatures, Model
from gaborflow_flows.runtime.prefect_server import PrefectServer
from gaborflow_storage import open_stacks

import peers
from large_set import grow
from measure import agree, data, gaborflow, process, race, report


def train(scratch: Path) -> None:
    """A cold train on Extended Yale B, whole process, with its stacks stored."""
    source, probes, times, answers = data("yaleb"), sorted(data("yaleb").rglob("*.png"))[::40], {}, {}
    for _ in range(2):
        for name in ("gabor-nnda", "default", "peer"):
            (target := scratch / name).mkdir()
            os.sync()
            if name == "peer":
                run = process(sys.executable, peers.__file__, source, target)
                answers[name] = peers.identify(target, probes)
            else:
                run = gaborflow("train", source, "--recipe", name, "--workspace", target, "--no-prefect", "--json")
                answers[name] = [each.matches[0].label for each in Model.load(run.result["model"]).identify(probes)]
            times[name] = min(times.get(name, run), run)
            shutil.rmtree(target)
    for name in ("gabor-nnda", "default"):
        agree(answers[name] == answers["peer"], "names")
        report(
            f"train, {name}",
            {name: times[name].seconds, "Dask + OpenCV + Zarr + scikit-learn": times["peer"].seconds},
            note=times[name].stages,
        )
    run = gaborflow(
        "train",
        source,
        "--recipe",
        "gabor-nnda",
        "--workspace",
        scratch / "memory",
        "--json",
        memory=True,
        environment={"PREFECT_HOME": str(scratch)},
    )
    print(f"gabor-nnda through Prefect peaks at {run.peak_bytes / 1e9:.2f} GB")
    stored = sum(path.stat().st_size for path in (scratch / "memory/cache/stacks").rglob("*"))
    shutil.rmtree(scratch / "memory")
    dd = process(
        "dd", "if=/dev/zero", f"of={scratch / 'zeros'}", "bs=10M", f"count={stored // (10 * 2**20)}", "oflag=direct"
    )
    writing = next(stage["seconds"] for stage in times["gabor-nnda"].result["stages"] if stage["stage"] == "extract")
    print(
        f"extraction stores {stored / 1e9:.1f} GB at {stored / writing / 1e9:.2f} GB/s, "
        f"{dd.seconds / writing:.0%} of dd's pace"
    )


def prefect(scratch: Path) -> None:
    """What Prefect adds to a cold train on ORL."""
    home, secret = {"PREFECT_HOME": str(scratch)}, f"gaborflow:{secrets.token_urlsafe()}"

    def run(*options: str, **environment: str) -> None:
        gaborflow(
            "train", data("orl"), "--workspace", tempfile.mkdtemp(dir=scratch), *options, environment=home | environment
        )

    bare = partial(process, sys.executable, "-c", "import prefect; prefect.flow(lambda: None)()", environment=home)
    seconds = race({"without": partial(run, "--no-prefect"), "embedded": run, "bare": bare})[0]
    with PrefectServer(secret, database=scratch / "server.db") as server:
        address = server.wait()
        seconds |= race({"server": partial(run, PREFECT_API_URL=address, PREFECT_API_AUTH_STRING=secret)})[0]
    without = seconds["without"]
    print(f"{without:.1f} s without Prefect; a running server adds {seconds['server'] - without:.1f} s")
    print(
        f"the embedded server adds {seconds['embedded'] - without:.1f} s; "
        f"an empty flow on Prefect's own takes {seconds['bare']:.1f} s"
    )


def startup(scratch: Path) -> None:
    """The quick commands, whole process."""
    sklearn = partial(process, sys.executable, "-c", "import sklearn.decomposition")
    commands = {"--help": ["--help"], "status": ["status", "--workspace", scratch / "default"]}
    for recipe in ("default", "gabor-nnda"):
        gaborflow("train", data("orl"), "--recipe", recipe, "--workspace", scratch / recipe, "--no-prefect")
        commands[f"identify one image, {recipe}"] = ["identify", data("orl/s1/1.pgm"), "--workspace", scratch / recipe]
    for name, arguments in commands.items():
        report(name, race({"gaborflow": partial(gaborflow, *arguments), "import sklearn.decomposition": sklearn}, 7)[0])


def evaluate(scratch: Path) -> None:
    """Fifty splits of ORL with five images a person, on features that both sides have already."""
    source, folder = data("cai/ORL_64x64.mat"), data("cai/ORL/5Train")
    arrays, splits = scipy.io.loadmat(source), [scipy.io.loadmat(path) for path in folder.glob("*.mat")]
    features, labels = (
        GaborFeatures().transform(arrays["fea"].reshape(-1, 64, 64).swapaxes(1, 2)),
        arrays["gnd"].ravel(),
    )
    command = partial(
        gaborflow, "evaluate", source, "--protocol", f"splits:{folder}", "--no-prefect", "--json", "--workspace"
    )

    def loop() -> float:
        scores = []
        for split in splits:
            known, asked = (split[name].ravel().astype(int) - 1 for name in ("trainIdx", "testIdx"))
            pipeline = make_pipeline(PCA(len(known) - 1), KNeighborsClassifier(1)).fit(features[known], labels[known])
            scores.append(pipeline.score(features[asked], labels[asked]))
        return 100 * np.mean(scores)

    seconds, found = race(
        {"gaborflow": partial(command, scratch / "warm", "--recipe", "gabor-eigenfaces"), "a scikit-learn loop": loop}
    )
    agree(abs(found["gaborflow"].result["results"][0]["rank1"] - found["a scikit-learn loop"]) < 0.1, "rank-1")
    report("evaluate, whole process", seconds)
    five = command(scratch / "cold", "--recipe", "default,gabor-nnda,gabor-fisherfaces,glsda,glltsa")
    print(f"five recipes from cold: {five.seconds:.1f} s")


def upkeep(scratch: Path) -> None:
    """The other commands, on 2,000 and on 20,000 images of perturbed LFW with their stacks."""
    for size in (2000, 20_000):
        source, place = (
            grow(data("lfw"), scratch / f"{size}", range(size)),
            ("--workspace", scratch / "workspace", "--no-prefect"),
        )
        time.sleep(2)  # files younger than this are always hashed again
        gaborflow("train", source, *place)
        commands = {
            "a cached train": ["train", source],
            "inspect": ["inspect", source],
            "check": ["check"],
            "enroll": ["enroll", "guest", data("orl/s1")],
            "forget": ["forget", min(source.iterdir()).name, "--yes"],
            "gc": ["gc"],
        }
        seconds = {name: gaborflow(*arguments, *place).seconds for name, arguments in commands.items()}
        seconds |= race({"all stacks through xarray": lambda: open_stacks(scratch / "workspace").max().compute()}, 1)[0]
        run = gaborflow(
            "evaluate", source, "--protocol", "first:2", "--report", scratch / "report.html", "--json", *place
        )
        seconds |= {"evaluate": run.seconds, "of which the report": run.result["stages"][-1]["seconds"]}
        print(f"{size:,} images: " + ", ".join(f"{name} {value:.1f} s" for name, value in seconds.items()), flush=True)
        shutil.rmtree(scratch / "workspace")
