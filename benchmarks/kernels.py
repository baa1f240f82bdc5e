"""The mathematics against its peers, in one process."""

import io
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import scipy.linalg
from PIL import Image
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

import gaborflow
from gaborflow.faces.framing import frame, read_frame
from gaborflow.features.kinds import Thesis
from gaborflow.numerics.engine import Threads, spans
from gaborflow.search.distances import unit
from gaborflow.search.neighbours import nearest_people
from gaborflow.synthetic import synthetic_face

import peers
from large_set import grow
from measure import agree, data, race, report


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def error(found: np.ndarray, expected: np.ndarray) -> float:
    return float((np.abs(found - expected).max(axis=(-2, -1)) / expected.max(axis=(-2, -1))).max())


@threadpool_limits.wrap(1)
def bank(_: Path) -> None:
    """The bank and the thesis features, on one core."""
    cv2.setNumThreads(1)
    for shape in ((32, 32), (64, 64), (112, 92), (128, 128), (300, 300), (512, 512), (1024, 1024)):
        images = noise(max(1, 2**18 // np.prod(shape)), *shape)
        banks = {
            "gaborflow": gaborflow.GaborBank().magnitudes,
            "OpenCV": peers.opencv_bank,
            "scipy.fft": peers.FftBank(*shape),
        }
        seconds, stacks = race(
            {
                name: partial(each, images, out=np.ones((len(images), 40, *shape), np.float32))
                for name, each in banks.items()
            },
            5,
        )
        agree(
            error(stacks["OpenCV"], stacks["gaborflow"]) < 0.05
            and error(stacks["scipy.fft"], stacks["gaborflow"]) < 1e-3,
            "magnitudes",
        )
        if max(shape) <= 128:
            once, stack = race({"scikit-image": partial(peers.skimage_bank, images[0])}, 1)
            agree(error(stack["scikit-image"], stacks["gaborflow"][0]) < 0.15, "scikit-image's magnitudes")
            seconds["scikit-image"] = once["scikit-image"] * len(images)
        each = seconds["gaborflow"] / len(images)
        note = f"{1e9 * each / np.prod(shape):.0f} ns a pixel"
        report(f"the bank, {shape[1]} × {shape[0]}", seconds, len(images), note)

    images = np.stack(
        [frame(np.asarray(Image.open(path)), Thesis().framing) for path in sorted(data("orl").glob("*/1.pgm"))]
    )
    stacks = np.ones((len(images), 40, 128, 128), np.float32)
    seconds, found = race(
        {"gaborflow": partial(Thesis().extract, images), "OpenCV": partial(peers.opencv_features, images, stacks)}, 5
    )
    agree(np.corrcoef(found["gaborflow"].ravel(), found["OpenCV"].ravel())[0, 1] > 0.99, "features")
    report("thesis features, no stacks", seconds, len(images))


def decode(_: Path) -> None:
    """A 12-megapixel JPEG, synthetic and with the grain of a photograph, to its frame."""
    large = np.asarray(Image.fromarray(synthetic_face(1, 0, 512)).resize((3000, 4000)))[..., None] + 3 * noise(
        4000, 3000, 3
    )
    Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)

    def in_full() -> np.ndarray:
        return np.asarray(
            Image.open(io.BytesIO(file.getvalue())).convert("L").resize((128, 128), Image.Resampling.BICUBIC)
        )

    seconds, frames = race(
        {"gaborflow": partial(read_frame, file.getvalue(), Thesis().framing), "Pillow in full": in_full}, 5
    )
    agree(np.abs(frames["gaborflow"] - frames["Pillow in full"]).mean() < 1, "frames")
    report(f"a 12-megapixel JPEG of {len(file.getvalue()) / 1e6:.1f} MB", seconds)


def pca(scratch: Path) -> None:
    """The top 300 components of 13,233 × 10,240 thesis features, of perturbed LFW."""
    paths = sorted(grow(data("lfw"), scratch / "faces", range(13_233)).glob("*/*"))
    features = gaborflow.GaborFeatures().transform([np.asarray(Image.open(path)) for path in paths])
    solvers = {
        "gaborflow": gaborflow.PCA(300),
        "randomized": PCA(300, svd_solver="randomized", random_state=0),
        "IncrementalPCA": IncrementalPCA(300, batch_size=1000),
    }
    seconds, fits = race({name: partial(solver.fit, features) for name, solver in solvers.items()}, 2)
    centred = features - features.mean(axis=0)
    exact = scipy.linalg.eigvalsh(centred.T @ centred, driver="evd")[-300:].sum(dtype=float)
    shares = {name: np.square(centred @ fit.components_.T).sum(dtype=float) / exact for name, fit in fits.items()}
    agree(min(shares.values()) > 0.99, "variance")
    report(
        "PCA",
        seconds,
        note="of the exact variance: " + ", ".join(f"{name} {share:.5f}" for name, share in shares.items()),
    )


def search(_: Path) -> None:
    """10,000 probes against 100,000 enrolled, in 256 dimensions."""
    gallery, probes = np.split(noise(110_000, 256), [100_000])
    for metric in ("l1", "l2", "cosine"):

        def ours(metric: str = metric) -> np.ndarray:
            queries = unit(probes) if metric == "cosine" else probes
            task = partial(nearest_people, gallery=[gallery], people=np.arange(len(gallery)), metric=metric, k=1)
            return np.concatenate(
                [found.index for found in Threads().map(task, [queries[span] for span in spans(len(queries), 512)])]
            )

        def theirs(metric: str = metric) -> np.ndarray:  # its quickest cosine is L2 between unit vectors
            known, asked = (unit(gallery), unit(probes)) if metric == "cosine" else (gallery, probes)
            return (
                NearestNeighbors(n_neighbors=1, algorithm="brute", p=1 if metric == "l1" else 2, n_jobs=-1)
                .fit(known)
                .kneighbors(asked)[1]
            )

        seconds, found = race({"gaborflow": ours, "scikit-learn": theirs}, 1 if metric == "l1" else 2)
        agree(np.mean(found["gaborflow"] == found["scikit-learn"]) > 0.999, "neighbours")
        report(f"search, {metric}", seconds)


def fits(_: Path) -> None:
    """The projections on synthetic classes of ten, from 256 dimensions to 40. Dense matrices stop at 20,000 samples."""
    for size in (1000, 5000, 20_000, 50_000):
        labels = np.arange(size) // 10
        points = (noise(size, 256) + noise(size + size // 10, 256)[size:][labels]) / np.sqrt(
            np.arange(1, 257, dtype=np.float32)
        )
        rounds = 5 if size <= 5000 else 1
        contestants = {"gaborflow": lambda p=points, y=labels: gaborflow.LDA(40, ridge=0).fit(p, y).components_.T}
        for solver in ("svd", "eigen"):
            contestants[f"scikit-learn {solver}"] = lambda p=points, y=labels, s=solver: (
                LinearDiscriminantAnalysis(s).fit(p, y).scalings_[:, :40]
            )
        _race_directions(f"LDA, {size:,}", contestants, rounds)
        for name in ("LSDA", "LLTSA", "LPP", "NPP", "NNDA"):
            contestants = {
                "gaborflow": lambda p=points, y=labels, n=name: getattr(gaborflow, n)(40).fit(p, y).components_.T
            }
            if size <= 20_000:
                contestants["dense"] = partial(peers.dense_fit, name, points, labels, 40)
            _race_directions(f"{name}, {size:,}", contestants, rounds)


def _race_directions(what: str, contestants: dict, rounds: int) -> None:
    seconds, directions = race(contestants, rounds)
    for theirs in directions.values():
        agree(np.mean(np.cos(scipy.linalg.subspace_angles(directions["gaborflow"], theirs))) > 0.98, what)
    report(what, seconds)
