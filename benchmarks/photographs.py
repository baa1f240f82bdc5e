"""Whole photographs: accuracy and speed, beside dlib's detector and ResNet."""

import json
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from gaborflow import Model

from measure import data, gaborflow, process, report, setting
from strangers import fitted, named, people_of, right

BACKGROUND = 4000


def _detectors() -> list[str]:
    return os.environ.get("GABORFLOW_DETECTORS", "cascade").split(",")


def _galleries() -> list[tuple[list[Path], list[Path], list[Path]]]:
    """Three random sets of 30 people: five photographs of each, their other five, and everyone else's."""
    people, sets = people_of("photos/known/*/*"), []
    for seed in range(3):
        random = np.random.default_rng(seed)
        order = [list(random.permutation(people[n])) for n in random.permutation(len(people))]
        strangers = [path for theirs in order[30:] + people_of("photos/strangers/*/*") for path in theirs]
        sets.append(
            (
                [path for theirs in order[:30] for path in theirs[:5]],
                [path for theirs in order[:30] for path in theirs[5:]],
                strangers,
            )
        )
    return sets


def _listed(file: Path, paths: list[Path]) -> Path:
    file.write_text("".join(f"{path.resolve()},{path.parent.name}\n" for path in paths))
    return file


def _dlib(scratch: Path, paths: list[Path], *options: str) -> tuple[np.ndarray, float]:
    """Each picture's vector, or NaN where dlib finds no face, and the median seconds from file to vector."""
    (listed := scratch / "paths.json").write_text(json.dumps(list(map(str, paths))))
    found = process(
        setting("GABORFLOW_DLIB_PYTHON"), Path(__file__).with_name("dlib_vectors.py"), listed, *options
    ).result
    return np.array(found["vectors"], float), float(np.median(found["seconds"]))


def gallery(scratch: Path) -> None:
    """30 people with five photographs each, by the model's own threshold, without and with a background."""
    taken = {path.parent.name for path in data("photos").glob("*/*/*")}
    others = [path for path in sorted(Path(setting("GABORFLOW_LFW")).glob("[M-Z]*/*")) if path.parent.name not in taken]
    background = _listed(scratch / "background.csv", others[:BACKGROUND])
    for detector in _detectors():
        for options in ((), ("--background", background)):
            rates, workspace = [], scratch / f"{Path(detector).stem}-{len(options)}"
            for known, probes, strangers in _galleries():
                arguments = ("--detector", detector, "--workspace", workspace, "--force", "--no-prefect", "--json")
                run = gaborflow("train", _listed(scratch / "gallery.csv", known), *options, *arguments)
                model = Model.load(run.result["model"])
                rates.append((right(model, probes), named(model, strangers), run.seconds))
            print(
                Path(detector).name,
                bool(options),
                "known %, strangers %, seconds:",
                np.round(rates, 1).tolist(),
                flush=True,
            )


def _samples(scratch: Path) -> tuple[list[Path], list[Path]]:
    """Forty 250² photographs, and three of them enlarged onto 12 megapixels."""
    small, large = [theirs[0] for theirs in people_of("photos/strangers/*/*")[:40]], []
    for n, path in enumerate(small[:3]):
        canvas = Image.open(data("photos/groups/2008_001009.jpg")).crop((0, 0, 360, 60)).resize((4000, 3000))
        canvas.paste(Image.open(path).resize((1500, 1500), Image.Resampling.BICUBIC), (1250, 750))
        canvas.save(file := scratch / f"large-{n}.jpg", quality=90)
        large.append(file)
    return small, large


def _identify_seconds(model: Model, paths: list[Path]) -> float:
    seconds = []
    for path in paths:
        start = time.perf_counter()
        model.identify(path)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def latency(scratch: Path) -> None:
    """From file to name, one picture at a time, beside dlib: the median of each one's best round."""
    models = {Path(detector).name: fitted(_galleries()[0][0], detector=detector) for detector in _detectors()}
    small, large = _samples(scratch)
    for size, paths, rounds in (("250²", small, 7), ("12 megapixels", large, 2)):
        contestants = {name: partial(_identify_seconds, model, paths) for name, model in models.items()}
        for options in ((), ("--upsample",)) if paths is small else ((),):
            contestants[" ".join(["dlib", *options])] = partial(_dlib_seconds, scratch, paths, *options)
        times = [[each() for each in contestants.values()] for _ in range(rounds)]
        report(size, dict(zip(contestants, np.min(times, axis=0), strict=True)))


def _dlib_seconds(scratch: Path, paths: list[Path], *options: str) -> float:
    return _dlib(scratch, paths, *options)[1]


def pairs(scratch: Path) -> None:
    """LFW's 6,000 pairs, from the whole photographs, by LFW's own protocol."""
    for detector in _detectors():
        options = ("--detector", detector, "--workspace", scratch / "workspace", "--no-prefect", "--json")
        run = gaborflow("evaluate", setting("GABORFLOW_LFW"), "--protocol", f"pairs:{data('lfw-pairs.txt')}", *options)
        print(
            Path(detector).name,
            run.result["results"],
            len(run.result["skipped"]),
            "with no face;",
            run.stages,
            flush=True,
        )


def resnet(scratch: Path) -> None:
    """dlib's ResNet on the same galleries, and on Yale B's harshest light."""
    paths = sorted(data("photos").glob("*/*/*"))
    vectors = dict(zip(paths, _dlib(scratch, paths)[0], strict=True))

    def nearest(gallery: list[Path], probes: list[Path]) -> tuple[np.ndarray, np.ndarray]:
        table = np.linalg.norm(
            np.array([vectors[path] for path in probes])[:, None] - [vectors[path] for path in gallery], axis=2
        )
        table = np.nan_to_num(table, nan=np.inf)
        names = np.array([path.parent.name for path in gallery])[table.argmin(axis=1)]
        return table.min(axis=1), (names == [path.parent.name for path in probes]) & np.isfinite(table.min(axis=1))

    rates = []
    for known, probes, strangers in _galleries():
        (distance, correct), outside = nearest(known, probes), nearest(known, strangers)[0]
        rates.append(
            [
                np.mean(correct & (distance <= 0.6)),
                np.mean(outside <= 0.6),
                np.mean(correct & (distance < np.quantile(outside, 0.01))),
            ]
        )
    print("at 0.6: known, strangers; known at 1% of strangers:", (100 * np.mean(rates, axis=0)).round(1))
    mild, harsh = (sorted(data(f"yaleb/subset{number}").glob("*/*")) for number in (1, 5))
    vectors |= zip(mild + harsh, _dlib(scratch, mild + harsh, "--crops")[0], strict=True)
    print(f"Yale B, subset 1 to subset 5: rank-1 {100 * nearest(mild, harsh)[1].mean():.1f}")
