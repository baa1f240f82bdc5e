"""Files whose checksums are right and whose content is not."""

import copy
from dataclasses import replace

import numpy as np
import pytest

import gaborflow
from gaborflow import GaborflowError, Model, load_recipe
from gaborflow.archive import read_archive, write_archive
from gaborflow.errors import DamageError
from gaborflow.faces.alignment import VIEW, template_of
from gaborflow.faces.cascade import Cascade
from gaborflow.faces.finder import FaceFinder
from gaborflow.faces.framing import frame
from gaborflow.model_file import load

from drawn import face

TRIES = 150  # for each model
GONE = object()
VALUES = [GONE, None, -1, 0, 0.5, 10**9, float("nan"), True, "", "yunet", [], [1], ["a"], [{}], {}]
CHANGES = {
    "removed": lambda array: GONE,
    "empty": lambda array: array.ravel()[:0],
    "no rows": lambda array: np.atleast_1d(array)[:0],
    "fewer rows": lambda array: np.atleast_1d(array)[:-1],
    "one row": lambda array: np.atleast_1d(array)[:1],
    "fewer columns": lambda array: np.atleast_1d(array)[..., :-1],
    "longer": lambda array: np.concatenate([np.atleast_1d(array)] * 2),
    "flat": np.ravel,
    "deeper": lambda array: array[None],
    "transposed": np.transpose,
    "text": lambda array: np.full(array.shape, b"a"),
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    **{kind: lambda array, kind=kind: np.ones(array.shape, kind) for kind in ("?", "u1", "i8", "f2", "f8", "c8")},
    **{f"all {n}": lambda array, n=n: np.full(array.shape, n).astype(array.dtype) for n in (0, -1, 2**30, np.nan)},
}


def places(value, path=()):
    """The path to every value in some JSON."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*path, key)
        yield from places(value[key], (*path, key))


def with_change(document, path, value):
    holder = document = copy.copy(document)
    for key in path[:-1]:
        holder[key] = copy.copy(holder[key])
        holder = holder[key]
    if value is GONE:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return document


def use(model):
    probes = [face(1, 9), face(7, 0)]
    for answer in model.identify(probes):
        assert answer.label in (None, *model.labels)
        assert all(np.isfinite(match.distance) for match in answer.matches)
    model.verify(*probes)
    model.without(model.labels[:1]).identify(probes[0])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("recipe", ["default", "gabor-isomap", "with a finder"])
def test_a_changed_field_gives_a_working_model_or_an_explained_error(recipe, tmp_path):
    images, finds = [face(n // 4, n % 4) for n in range(16)], recipe == "with a finder"
    settings = load_recipe("eigenfaces" if finds else recipe, ["features.size=16"])
    model = gaborflow.fit(images, np.arange(16) // 4, settings)
    if finds:
        template = template_of(VIEW.extract(np.stack([frame(image, VIEW.framing) for image in images])))
        model = replace(model, aligned=True, finder=FaceFinder(Cascade(), template))
    model.save(tmp_path / "sound")
    use(Model.load(tmp_path / "sound"))

    meta, arrays = read_archive(tmp_path / "sound")
    cases = [(path, value) for path in places(meta) for value in VALUES]
    cases += [(name, change) for name in arrays for change in CHANGES]
    refused, file = 0, tmp_path / "changed"
    for number in np.random.default_rng(0).permutation(len(cases))[:TRIES]:
        where, what = cases[number]
        if where in arrays:
            write_archive(file, meta, with_change(arrays, [where], CHANGES[what](arrays[where])))
        else:
            write_archive(file, with_change(meta, where, what), arrays)
        try:
            use(Model.load(file))
        except GaborflowError:
            refused += 1
        except Exception as error:
            raise AssertionError(f"with {where} made {what!r}") from error
        file.unlink()
    assert TRIES / 4 < refused < TRIES


def test_a_large_gallery_is_checked_as_its_rows_are_used(tmp_path, monkeypatch):
    monkeypatch.setattr("gaborflow.search.gallery.INDEX_ROWS", 10)
    monkeypatch.setattr("gaborflow.search.index.Index.usual_count", 8)
    monkeypatch.setattr("gaborflow.search.gallery.SHORTLIST", 1)
    people = np.repeat(range(12), 4)
    model = gaborflow.fit([face(person, n % 4) for n, person in enumerate(people)], people)
    model.save(file := tmp_path / "large.model")
    content = bytearray(file.read_bytes())
    content[content.rindex(model.gallery.rows.load()[-1].tobytes()) + 9] ^= 1
    file.write_bytes(content)

    opened = Model.load(file)
    assert opened.identify(face(0, 5), top=1)[0].label == "0"
    for reading_it in (lambda: opened.identify(face(11, 3), top=1), lambda: load(file, "large.model", whole=True)):
        with pytest.raises(DamageError, match=r"large\.model is damaged"):
            reading_it()
