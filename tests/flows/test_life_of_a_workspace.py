"""Random histories of a workspace, against a plain account of what should be true.

GABORFLOW_HISTORIES sets how many are tried. A few hundred make a long run.
"""

import hashlib
import os
import shutil
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from gaborflow import InputError, Model
from gaborflow.numerics.engine import SERIAL
from gaborflow_flows.jobs import Job, TrainJob
from gaborflow_flows.operations.enroll import enroll, take_back
from gaborflow_flows.operations.identify import Probes
from gaborflow_flows.operations.people import forget
from gaborflow_flows.operations.rollback import rollback
from gaborflow_flows.runtime.cluster import Cluster
from gaborflow_flows.training import Refused, train
from gaborflow_storage.sources.listing import Source
from gaborflow_storage.workspace.check import check
from gaborflow_storage.workspace.gc import collect
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.registry import Registry, current_model
from gaborflow_storage.workspace.runs import LastRun

from drawn import draw
from stored import Killed, disk_full_after, holding, killed_after

HISTORIES = int(os.environ.get("GABORFLOW_HISTORIES", 8))
TINY = ("features.size=16", "features.scales=2", "features.orientations=4")

choices = st.integers(0, 100)
failures = st.none() | st.tuples(st.sampled_from([disk_full_after, killed_after]), st.integers(0, 25))


class Image(NamedTuple):
    key: str
    name: str


class Fit(NamedTuple):
    source: frozenset[Image]
    enrolled: frozenset[Image]


def pick(items, choice):
    return sorted(items)[choice % len(items)]


def key_of(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()[:32]


class Life(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.faces, self.root = self.folder / "faces", self.folder / "workspace"
        self.job, self.workspace = Job(workspace=str(self.root)), Workspace(str(self.root))
        self.drawn = 0
        self.people = {}  # the synthetic person in each folder of the source
        self.pictured = {}  # every image key that each synthetic person has had
        self.fits = []  # those that can be rolled back to, and last the current one
        self.enrolled, self.forgotten, self.erased = set(), set(), set()
        self.rolled_back = None  # the source of a model that was, until a run is promoted

    def teardown(self):
        shutil.rmtree(self.folder)

    def fresh(self):
        self.drawn += 1
        return self.drawn

    def photograph(self, person, folder):
        file = draw(folder / f"{self.fresh()}.png", person, self.drawn)
        self.pictured.setdefault(person, set()).add(key_of(file))
        return file

    def allowed(self, images):
        return frozenset(image for image in images if image.name not in self.forgotten)

    def source(self):
        return self.allowed(Image(key_of(file), file.parent.name) for file in self.faces.glob("*/*"))

    def present(self):
        return self.people.keys() - self.forgotten

    def succeeds(self, failure, action):
        try:
            with failure[0](failure[1]) if failure else nullcontext():
                action()
        except (OSError, Killed):
            assert failure
            return False
        return True

    def current(self):
        return Registry.read(self.workspace).require_current()

    @initialize()
    def start(self):
        for _ in range(4):
            self.someone_joins()
        self.train(force=False, failure=None)

    @rule()
    def someone_joins(self):
        name = f"person-{self.fresh()}-x"
        self.people[name] = self.drawn
        for _ in range(3):
            self.photograph(self.people[name], self.faces / name)

    @precondition(lambda self: len(self.present()) > 3)
    @rule(choice=choices)
    def someone_leaves(self, choice):
        shutil.rmtree(self.faces / (name := pick(self.present(), choice)))
        del self.people[name]

    @rule(choice=choices)
    def an_image_is_replaced(self, choice):
        name = pick(self.people, choice)
        pick(list((self.faces / name).iterdir()), choice).unlink()
        self.photograph(self.people[name], self.faces / name)

    @rule(choice=choices)
    def someone_is_renamed(self, choice):
        old, new = pick(self.present(), choice), f"person-{self.fresh()}-x"
        (self.faces / old).rename(self.faces / new)
        self.people[new] = self.people.pop(old)

    @precondition(lambda self: self.source() == self.allowed(self.fits[-1].source))
    @rule()
    def swapped_names_are_refused(self):
        def swap():
            first, second = (self.faces / name for name in sorted(self.present())[:2])
            for old, new in ((first, self.folder / "moving"), (second, first), (self.folder / "moving", second)):
                old.rename(new)

        swap()
        with pytest.raises(Refused):
            train(self.train_job(force=False))
        assert LastRun.read(self.workspace).failed
        swap()

    def train_job(self, force):
        return TrainJob(data=str(self.faces), workspace=str(self.root), overrides=TINY, force=force)

    @rule(force=st.booleans(), failure=failures)
    def train(self, force, failure):
        before = self.current().key if self.fits else None
        fit = Fit(self.source(), frozenset(self.enrolled))
        held = self.rolled_back is not None and fit.source == self.rolled_back != self.allowed(self.fits[-1].source)
        try:
            done = self.succeeds(failure, lambda: train(self.train_job(force)))
        except Refused:
            assert not force
            assert self.current().key == before
            return
        if self.current().key != before:  # a run may also fail after its model has become current
            assert force or not held
            self.fits, self.rolled_back = [*(each for each in self.fits if each != fit), fit], None
        if done and not failure:
            assert not LastRun.read(self.workspace).failed

    @rule(failure=failures)
    def enroll(self, failure):
        name = f"guest-{self.fresh()}-x"
        file = self.photograph(self.drawn, self.folder / "guests")
        probes = Probes([Source(location=str(file))])
        if self.succeeds(failure, lambda: enroll(self.job, name, probes, force=True)) or self.is_enrolled(name):
            self.enrolled.add(Image(key_of(file), name))

    def is_enrolled(self, name):
        return name in [each.label for each in Roster.read(self.workspace).enrolled]

    @precondition(lambda self: self.enrolled)
    @rule(choice=choices, failure=failures)
    def take_back(self, choice, failure):
        image = pick(self.enrolled, choice)
        if self.succeeds(failure, lambda: take_back(self.job, image.name, [])) or not self.is_enrolled(image.name):
            self.enrolled.remove(image)

    @precondition(lambda self: len(self.present()) > 3 and len({each.name for each in self.gallery()}) > 3)
    @rule(choice=choices, failure=failures)
    def forget(self, choice, failure):
        key, name = pick(self.gallery(), choice)
        if len({each.name for each in self.allowed(self.fits[-1].source)} - {name}) < 3:
            return
        if not self.succeeds(failure, lambda: forget(self.job, name, lambda erasure: None)):
            roster = Roster.read(self.workspace)
            if name not in roster.forgotten:
                return
            assert name not in current_model(self.workspace)[1].labels
            if roster.unerased:
                forget(self.job, name, lambda erasure: None)
        self.forgotten.add(name)
        self.enrolled = set(self.allowed(self.enrolled))
        self.fits = [Fit(self.allowed(self.fits[-1].source), frozenset(self.enrolled))]
        self.rolled_back = self.rolled_back and self.allowed(self.rolled_back)
        person = next(person for person, keys in self.pictured.items() if key in keys)
        assert not holding(self.root, *self.pictured[person])
        if person not in [self.people[other] for other in self.present()]:  # or the source has them by another name
            self.erased |= self.pictured[person]

    @rule(failure=failures)
    def rollback(self, failure):
        before = self.current().fit
        if len(self.fits) < 2:
            with pytest.raises(InputError, match="no earlier model"):
                rollback(self.job)
        elif self.succeeds(failure, lambda: rollback(self.job)) or self.current().fit != before:
            self.rolled_back = self.fits.pop().source

    @rule(keep=st.integers(1, 3), changes=st.none() | st.integers(0, 25))
    def gc(self, keep, changes):
        failure = None if changes is None else (killed_after, changes)
        done = self.succeeds(failure, lambda: collect(self.workspace, lambda: None, keep))
        if done or len(Registry.read(self.workspace).fits) < len(self.fits):
            self.fits = self.fits[-keep:]
        if done:
            assert len(list(self.root.glob("models/*"))) <= keep + 1
            assert {file.name for file in self.root.glob("people/images/*")} >= {each.key for each in self.enrolled}

    def gallery(self):
        return self.allowed(self.fits[-1].source) | self.enrolled

    @invariant()
    def the_model_file_has_just_the_expected_gallery(self):
        model = Model.load(self.workspace.model(self.current().name))
        rows = [
            Image(key.decode(), model.labels[n])
            for key, n in zip(model.gallery.images.keys, model.gallery.people, strict=True)
        ]
        assert sorted(rows) == sorted(self.gallery())
        assert len(Registry.read(self.workspace).fits) == len(self.fits)

    @invariant()
    def the_workspace_is_sound_and_has_nothing_of_the_forgotten(self):
        assert not list(check(self.workspace, SERIAL))
        assert {path.name for path in holding(self.root, *self.erased, *self.forgotten)} <= {"roster.json"}
        assert not holding(self.root / "people", *self.erased)


@pytest.mark.timeout(240 + 10 * HISTORIES)
def test_any_history_leaves_what_it_should(monkeypatch):
    monkeypatch.setattr(Cluster, "map", lambda self, function, items: map(function, items))  # spares starting Dask
    chosen = settings(
        max_examples=HISTORIES,
        stateful_step_count=25,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # shrinking a failed history would outlast the timeout
    )
    run_state_machine_as_test(Life, settings=chosen)
