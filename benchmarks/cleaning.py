"""The figures of docs/cleaning.md."""

import csv
import json
import os
import shutil
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from large_set import grow
from measure import data, gaborflow, process, setting

Labelled = dict[Path, str]


def _in_folders(paths: Iterable[Path]) -> Labelled:
    return {path.resolve(): path.parent.name for path in sorted(paths)}


def _set(name: str) -> Labelled:
    if not name.endswith(".csv"):
        return _in_folders(data(name).glob("*/*"))
    with data(name).open(newline="") as file:
        return _in_folders(data(row["path"]) for row in csv.DictReader(file))


def _as_list(path: Path, images: Labelled) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *images.items()])
    return path


def _run(scratch: Path, *arguments: object) -> dict[str, Any]:
    return gaborflow(*arguments, "--workspace", scratch / "workspace", "--no-prefect", "--json").result


def _review(scratch: Path, name: str, images: Labelled) -> dict[str, Any]:
    """Each set has a list of its own, since a workspace remembers whether a source holds photographs."""
    return _run(scratch, "review", _as_list(scratch / f"{Path(name).stem}.csv", images))


def _findings(found: dict[str, Any]) -> str:
    return ", ".join(f"{len(found[kind])} {kind}" for kind in ("mislabelled", "same_person", "duplicates", "unusual"))


def wrong_labels(scratch: Path) -> None:
    """`review` on each set as it is, and with 2% of its labels changed at random, for five seeds."""
    for name in ("orl", "lfw-ten.csv", "photos/known", "umist"):
        truth = _set(name)
        print(f"{name} as it is: {_findings(_review(scratch, name, truth))}")
        paths, counts = list(truth), []
        for seed in range(100, 105):
            random = np.random.default_rng(seed)
            chosen = [paths[n] for n in random.choice(len(paths), round(0.02 * len(paths)), replace=False)]
            planted = {path: random.choice(sorted(set(truth.values()) - {truth[path]})) for path in chosen}
            flagged = {
                Path(each["path"]): each["suggested"] for each in _review(scratch, name, truth | planted)["mislabelled"]
            }
            found = [path for path in planted if path in flagged]
            counts.append((len(planted), len(found), sum(flagged[path] == truth[path] for path in found), len(flagged)))
        print(
            f"  planted, found, with the right person, all flagged: {np.sum(counts, axis=0)} from {counts}", flush=True
        )


def other_faults(scratch: Path) -> None:
    """`review` with three people split between two names, ten resized copies, and three pictures of no face."""
    import skimage.data

    for name in ("orl", "lfw-ten.csv", "photos/known", "umist"):
        images, random = _set(name), np.random.default_rng(100)
        people, paths = random.permutation(sorted(set(images.values()))).tolist(), list(images)
        for person in people[:3]:
            theirs = [path for path in paths if images[path] == person]
            images |= {theirs[n]: f"{person} again" for n in random.permutation(len(theirs))[::2]}
        copies = {}
        for n in random.choice(len(paths), 10, replace=False):
            picture, copy = Image.open(paths[n]), scratch / f"copy-{n}.jpg"
            picture.resize((np.array(picture.size) * random.uniform(0.5, 1.5)).astype(int).tolist()).save(copy)
            copies[str(copy)], images[copy] = str(paths[n]), images[paths[n]]
        others = [scratch / f"{kind}.png" for kind in ("logo", "text", "coins")]
        for path, person in zip(others, people[3:], strict=False):
            Image.fromarray(getattr(skimage.data, path.stem)()).save(path)
            images[path] = person

        found = _review(scratch, name, images)
        names = sum([person, f"{person} again"] in found["same_person"] for person in people[:3])
        copied = sum(any(set(pair) <= set(each) for each in found["duplicates"]) for pair in copies.items())
        no_faces = sum(str(path) in found["unusual"] for path in others)
        print(
            f"{name}: {names} of 3 names, {copied} of 10 copies, {no_faces} of 3 others; {_findings(found)}", flush=True
        )


def _pairwise(groups: list[list[str]], truth: dict[str, str]) -> str:
    """Of the pairs of images that share a group, and those that share a person."""
    ours = {pair for group in groups for pair in combinations(sorted(group), 2)}
    true = {(a, b) for a, b in combinations(sorted(truth), 2) if truth[a] == truth[b]}
    right = len(ours & true)
    precision, f = right / max(len(ours), 1), 2 * right / (len(ours) + len(true))
    return f"F {f:.3f}, precision {precision:.3f}, recall {right / len(true):.3f}, {len(groups)} groups"


def _background(scratch: Path, but: set[str]) -> Path:
    """LFW's people from M to Z, less these."""
    images = _in_folders(Path(setting("GABORFLOW_LFW")).glob("[M-Z]*/*"))
    return _as_list(scratch / "background.csv", {path: label for path, label in images.items() if label not in but})


def _by_dlib(python: str, scratch: Path, paths: list[str]) -> dict[str, list[list[str]]]:
    """The groups at each cut."""
    listed, vectors, here = scratch / "paths.json", scratch / "vectors.json", Path(__file__).parent
    listed.write_text(json.dumps(paths))
    vectors.write_text(process(python, here / "dlib_vectors.py", listed, "--upsample").output)
    return {
        cut: [np.array(paths)[np.equal(numbers, number)].tolist() for number in set(numbers)]
        for cut, numbers in process(python, here / "dlib_groups.py", vectors).result.items()
    }


def groups(scratch: Path) -> None:
    """`group` on shuffled piles, beside dlib's clustering if GABORFLOW_DLIB_PYTHON names a Python that has dlib."""
    for number, name in enumerate(("orl", "photos/known", "umist", "lfw-ten.csv")):
        images, truth = list(_set(name).items()), {}
        (pile := scratch / f"pile-{number}").mkdir()
        for (path, person), place in zip(images, np.random.default_rng(0).permutation(len(images)), strict=True):
            truth[str(shutil.copy(path, pile / f"{place}{path.suffix}"))] = person
        print(f"{name}: {_pairwise(_run(scratch, 'group', pile)['groups'], truth)}", flush=True)
        if name == "photos/known":
            found = _run(scratch, "group", pile, "--background", _background(scratch, set(truth.values())))
            print(f"  with a background: {_pairwise(found['groups'], truth)}", flush=True)
        if number < 2 and (python := os.environ.get("GABORFLOW_DLIB_PYTHON")):
            for cut, theirs in _by_dlib(python, scratch, sorted(truth)).items():
                print(f"  dlib, cut at {cut}: {_pairwise(theirs, truth)}", flush=True)


def cleaning_cost(scratch: Path, images: int = 100_000) -> None:
    """The time and memory of `review` and `group` beside `train`'s, each from cold on 100,000 images."""
    source, runs = grow(data("lfw"), scratch / "faces", range(images)), []
    for command in (("train", "--stacks", "none"), ("review",), ("group",)):
        run = gaborflow(*command, source, "--workspace", scratch / "workspace", "--no-prefect", "--json", memory=True)
        runs.append(run)
        print(
            f"{command[0]}: {run.seconds:.1f} s ({run.seconds / runs[0].seconds:.2f}×), "
            f"{run.peak_bytes / 1e9:.2f} GB ({run.peak_bytes / runs[0].peak_bytes:.2f}×); {run.stages}",
            flush=True,
        )
        shutil.rmtree(scratch / "workspace")
