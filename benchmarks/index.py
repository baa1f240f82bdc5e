"""The approximate searches: the gallery's index beside faiss, and the cells of the graph methods.

Everything here runs on one thread, and is timed in CPU seconds.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

from gaborflow.faces.decoding import OpenPicture
from gaborflow.fitting import Faces, Fit
from gaborflow.labels import number_people, turns
from gaborflow.numerics.engine import Engine, spans
from gaborflow.recipe import Recipe, load_recipe
from gaborflow.rows import Rows
from gaborflow.search import cells, neighbours
from gaborflow.search.distances import Metric, exact, unit
from gaborflow.search.gallery import Images
from gaborflow.search.index import Index
from gaborflow_storage.workspace.stores.blocks import keep_in

from measure import data, report


class Split(NamedTuple):
    """A data set in two parts, both of which have images of the probes' people."""

    fit: Fit  # of all the other images
    probes: np.ndarray  # features
    probe_people: np.ndarray


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    answer = action()
    return time.process_time() - start, answer


def faces_of(name: str, recipe: Recipe) -> Faces:
    """A data set's crops, one person after another."""
    paths = sorted((path for path in data(name).rglob("*") if path.is_file()), key=lambda path: path.parts[-2:])
    (labels, people), views = number_people([path.parent.name for path in paths]), recipe.stored_views
    features = np.concatenate([views.extract(views.read(OpenPicture(path), [None])) for path in paths])
    names, pictures = [path.name for path in paths], np.arange(len(paths), dtype=np.uint64)
    return Faces(Rows.of(features), labels, people, pictures, Images.of(names, names))


def split_off(faces: Faces, recipe: Recipe, probes: np.ndarray) -> Split:
    rest = faces.select(np.flatnonzero(~probes))
    fit = Fit(recipe, replace(rest, features=Rows.of(rest.features.load())))
    return Split(fit, faces.features.take(np.flatnonzero(probes)), faces.people[probes])


def lfw(recipe: Recipe) -> Split:
    """The probes are the last image of each person who has several."""
    people = (faces := faces_of("lfw", recipe)).people
    return split_off(faces, recipe, np.append(people[1:] != people[:-1], True) & (np.bincount(people)[people] > 1))


def embedded(recipe: Recipe, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The gallery, and the (views, P, k) probes."""
    fit = Fit(recipe, split.fit.faces)
    fit.share_pca(split.fit)
    return fit.gallery.rows.load(), fit.embedding.views(split.probes)


def nearest(probes: np.ndarray, gallery: np.ndarray, metric: Metric) -> np.ndarray:
    probes = unit(probes) if metric == "cosine" else probes
    return neighbours.nearest_in_rows(probes, Rows.of(gallery), metric)[0]


def padded(real: np.ndarray, size: int) -> np.ndarray:
    """The real rows, and then synthetic ones up to `size`, normal with the real ones' covariance."""
    random, gallery = np.random.default_rng(0), np.empty((size, real.shape[1]), np.float32)
    variances, axes = np.linalg.eigh(np.cov(real.T))
    root = (axes * np.sqrt(np.maximum(variances, 0))).T.astype(np.float32)
    gallery[: len(real)] = real
    for span in spans(size - len(real), 4096):
        draws = random.standard_normal((span.stop - span.start, len(root)), np.float32)
        gallery[len(real) :][span] = unit(draws @ root)
    return gallery


def named(gallery: np.ndarray, probes: np.ndarray, same_person: np.ndarray) -> np.ndarray:
    """The probes that are nearer an image than 99% of them come to anyone else's."""
    similarity = (probes @ gallery.T).max(axis=0)
    return probes[:, similarity.max(axis=1) >= np.quantile(np.where(same_person, -1, similarity).max(axis=1), 0.99)]


@threadpool_limits.wrap(1)
def index(_: Path) -> None:
    """One probe at a time against LFW's embeddings, with synthetic ones added, beside faiss."""
    split = lfw(recipe := load_recipe())
    gallery, probes = map(unit, embedded(recipe, split))
    probes = named(gallery, probes, split.probe_people[:, None] == split.fit.faces.people)
    for size in (len(gallery), 100_000, 1_000_000):
        race_indexes(padded(gallery, size), probes)


def lasting(_: Path) -> None:
    """Rank-1 with principal components that were fitted before a tenth of the people came, and with fresh ones."""
    for name in ("lfw", "yaleb"):
        everyone = faces_of(name, recipe := load_recipe())
        split = split_off(everyone, recipe, turns(everyone.people, everyone.pictures) % 3 == 1)
        faces, right = split.fit.faces, {"lasting": [], "fresh": []}
        for tenth in range(3):
            late, fit = split.probe_people % 10 == tenth, Fit(recipe, faces)
            fit.basis = Fit(recipe, faces.select(np.flatnonzero(faces.people % 10 != tenth))).basis
            for kind, each in (("lasting", fit), ("fresh", split.fit)):
                rows = each.gallery.search(each.embedding.views(split.probes[late]), top=1).rows[:, 0]
                right[kind] += list(faces.people[rows] == split.probe_people[late])
        shares = ", ".join(f"{kind} {100 * np.mean(each):.1f}" for kind, each in right.items())
        print(f"{name}: of {len(right['fresh'])} probes of the people who came late: {shares}", flush=True)


def race_indexes(gallery: np.ndarray, probes: np.ndarray) -> None:
    """Each shortlist is ranked exactly. The others get the least effort that matches the usual shortlist's recall."""
    expected = nearest(probes, gallery, "cosine")

    def trial(shortlist: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float]:
        def best(views: np.ndarray) -> int:
            rows = shortlist(views).ravel()
            return rows[exact(views[:, None], gallery[rows], "cosine").min(axis=0).argmin()]

        best(probes[:, 0])
        seconds, found = timed(lambda: [best(views) for views in probes.swapaxes(0, 1)])
        return seconds, float(np.mean(found == expected))

    def matching(shortlist: Callable[[int, np.ndarray], np.ndarray], efforts: tuple[int, ...]) -> tuple[float, float]:
        for effort in efforts:
            seconds, theirs = trial(partial(shortlist, effort))
            if theirs >= recall:
                break
        return seconds, theirs

    people = np.arange(len(gallery)) // 10
    building, ours = timed(partial(Index.build, Rows.of(gallery), "cosine"))
    seconds, recall = trial(lambda views: ours.candidates(views[:, None], ours.usual_count, people))
    results = {"gaborflow": (seconds, recall)}
    results["a shorter list"] = matching(lambda count, views: ours.candidates(views[:, None], count), (8, 64, 512))
    if len(gallery) <= 100_000:  # beyond that, faiss's copy of the rows and its training cost too much
        groups = -(-gallery.shape[1] // 4)
        lists = faiss.index_factory(gallery.shape[1], "IVF256,Flat", faiss.METRIC_INNER_PRODUCT)
        codes = faiss.index_factory(gallery.shape[1], f"Pad{4 * groups},PQ{groups}x4fs", faiss.METRIC_INNER_PRODUCT)
        for peer in (lists, codes):
            peer.train(gallery[:10_000])
            peer.add(gallery)
        results["faiss IVF"] = matching(
            lambda cells, views: lists.search(views, 1, params=faiss.SearchParametersIVF(nprobe=cells))[1],
            (4, 16, 64, 128, 256),
        )
        results["faiss PQ fast scan"] = matching(lambda count, views: codes.search(views, count)[1], (8, 64, 512))
    recalls = ", ".join(f"{name} {share:.1%}" for name, (_, share) in results.items())
    note = f"built in {building:.1f} s; the exact nearest image for {len(expected)} named probes: {recalls}"
    report(f"{len(gallery):,} images", {name: each for name, (each, _) in results.items()}, len(expected), note)


@threadpool_limits.wrap(1)
def graphs(_: Path) -> None:
    """Rank-1 on LFW by exact search, through cells, and through cells so small that a row meets a thirtieth."""
    split = lfw(load_recipe("gabor-nnda"))
    for name in ("gabor-nnda", "glsda", "glltsa", "gabor-lpp", "gabor-npp"):
        compare_rank1(name, split)


def compare_rank1(name: str, split: Split) -> None:
    recipe, scores = load_recipe(name), []
    for exact_up_to, cell_rows in ((len(split.fit.faces.people), cells.CELL_ROWS), (0, cells.CELL_ROWS), (0, 32)):
        with patch.object(neighbours, "EXACT_UP_TO", exact_up_to), patch.object(cells, "CELL_ROWS", cell_rows):
            gallery, probes = embedded(recipe, split)
        found = split.fit.faces.people[nearest(probes, gallery, recipe.match.distance)]
        scores.append(f"{100 * np.mean(found == split.probe_people):.1f}")
    print(name, "|", " | ".join(scores), flush=True)


@threadpool_limits.wrap(1)
def growth(scratch: Path) -> None:
    """The search for five neighbours among synthetic rows of 1,024 values, which lie in scratch files."""
    for size in (25_000, 100_000, 1_000_000):
        time_neighbours(scratch, size)


def time_neighbours(scratch: Path, size: int) -> None:
    engine, random = Engine(), np.random.default_rng(0)
    engine.keep = partial(keep_in, str(scratch))
    scales = np.arange(1, 1025, dtype=np.float32) ** -0.5
    blanks = Rows.of(np.empty((size, 1), np.float32), engine)
    rows = blanks.apply(lambda chunk: scales * random.standard_normal((len(chunk), 1024), np.float32))
    seconds, _ = timed(partial(neighbours.neighbours, rows, 5))
    print(f"{size:,} rows | {seconds:.1f} s | {1e6 * seconds / size:.0f} µs a row", flush=True)
