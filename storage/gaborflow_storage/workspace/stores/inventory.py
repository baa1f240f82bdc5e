"""Which stacks and features the workspace has, and the batches that would make the rest."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from rich.filesize import decimal

from gaborflow.errors import InputError
from gaborflow.features.kinds import Features, Gabor
from gaborflow.features.views import Views
from gaborflow.numerics.engine import Engine
from gaborflow_storage.key_index import ABSENT, KeyIndex
from gaborflow_storage.keys import key_of
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.entries import Skipped
from gaborflow_storage.sources.face_table import FaceTable
from gaborflow_storage.workspace.layout import Stacks, Workspace
from gaborflow_storage.workspace.stores.dataset import Dataset
from gaborflow_storage.workspace.stores.places import Locator
from gaborflow_storage.workspace.stores.segments import Segment, sound_segments, store_of

VERSION = 2  # of decoding, the bank and pooling: raise it whenever their output changes
LARGEST_BATCH = 2048


@dataclass(frozen=True)
class Batch:
    """Images that lack the same things, and the families' folders to write those in."""

    table: FaceTable
    positions: np.ndarray  # of its faces there
    features: str | None
    stacks: str | None

    @property
    def faces(self) -> FaceTable:
        return self.table.select(self.positions)

    def __reduce__(self) -> tuple[object, ...]:
        """The driver's batches share one table, and a worker is sent only its part."""
        return Batch, (self.faces, np.arange(len(self.positions), dtype=np.int32), self.features, self.stacks)

    def __str__(self) -> str:
        return f"the batch of {len(self.faces)} images from {self.faces[0].entry.path} to {self.faces[-1].entry.path}"


@dataclass(frozen=True)
class Written:
    features: Segment | None
    stacks: Segment | None
    skipped: dict[str, str]  # reasons, by key

    @property
    def urls(self) -> list[str]:
        return [segment.url for segment in (self.features, self.stacks) if segment]


@dataclass
class Inventory:
    """For one catalog and one choice of settings."""

    workspace: Workspace
    engine: Engine
    catalog: Catalog
    views: Views
    stacks: Stacks
    family: str
    stack_family: str | None
    unusable: dict[str, str] = field(default_factory=dict)  # reasons, by key

    def __post_init__(self) -> None:
        self._index = KeyIndex(self.catalog.faces.keys)
        self._features, self._stacks = Locator(self._index), Locator(self._index)

    @classmethod
    def take(
        cls,
        workspace: Workspace,
        engine: Engine,
        catalog: Catalog,
        views: Views,
        stacks: Stacks,
        stored: Sequence[str] = (),
    ) -> "Inventory":
        family, stack_family = f"features/{key_of(VERSION, views.settings, catalog.alignment)}", None
        if isinstance(views.main, Gabor) and stacks != "none":
            stack_family = f"stacks/{key_of(VERSION, views.main.stack_settings, catalog.alignment, stacks)}"
            stack_family = next((name for name in stored if name.startswith("stacks/")), stack_family)
        family = next((name for name in stored if name.startswith("features/")), family)
        inventory = cls(workspace, engine, catalog, views, stacks, family, stack_family)
        for segment in sound_segments(workspace.family(family), engine):
            inventory.add(Written(segment, None, segment.skipped))
        for segment in sound_segments(workspace.family(stack_family), engine) if stack_family else []:
            inventory.add(Written(None, segment, {}))
        return inventory

    def batches(self) -> list[Batch]:
        """Each missing image once. Refuses work that the disk cannot hold."""
        features, stacks = [name and self.workspace.family(name) for name in (self.family, self.stack_family)]
        wanted = self._index.distinct & self._usable()
        no_features, no_stacks = wanted & self._features.missing, wanted & self._stacks.missing & bool(stacks)
        self._check_disk(int(no_features.sum()), int(no_stacks.sum()))
        lacking = [
            (no_features & no_stacks, features, stacks),
            (no_features & ~no_stacks, features, None),
            (~no_features & no_stacks, None, stacks),
        ]
        batches = []
        for group, *folders in lacking:
            positions = np.flatnonzero(group)
            step = self._batch_size(len(positions)) if len(positions) else 1
            for start in range(0, len(positions), step):
                batches.append(Batch(self.catalog.faces, positions[start : start + step], *folders))
        return batches

    def add(self, written: Written) -> None:
        """Take in what a batch wrote."""
        self.unusable |= written.skipped
        if written.features:
            self._features.add(written.features)
        if written.stacks:
            self._stacks.add(written.stacks)

    def dataset(self, new: Collection[str]) -> Dataset:
        """The catalog's usable images, once no batch is left. The segments with the `new` URLs count as extracted."""
        faces, usable = self.catalog.faces, self._usable()
        dropped = [Skipped(face.entry.path, self.unusable[face.key]) for face in faces.where(~usable)]
        catalog = replace(self.catalog, faces=faces.where(usable), skipped=self.catalog.skipped + dropped)
        places, stores = self._features.places(usable), []
        extracted = places.segments.where(lambda url: url in new)
        if self.stack_family:
            stacks = self._stacks.places(usable).segments
            extracted |= stacks.where(lambda url: url in new)
            stores = list(map(store_of, stacks.values))
        count = int((extracted & self._index.distinct[usable]).sum())
        return Dataset(catalog, self.views, self.family, places, self.engine, self.stack_family, stores, count)

    def _usable(self) -> np.ndarray:
        usable, positions = np.ones(len(self._index), bool), self._index.find(list(self.unusable))
        usable[positions[positions != ABSENT]] = False
        return usable[self._index.last]

    def _check_disk(self, without_features: int, without_stacks: int) -> None:
        workspace = self.workspace
        for_features = without_features * bytes_for_features(self.views)
        for_stacks = without_stacks * stack_bytes(self.views.main, self.stacks)
        if (needed := for_features + for_stacks) > (free := workspace.files.free_bytes(workspace.url)):
            smaller = f"--stacks none ({decimal(for_features)}), --stacks float16, " if for_stacks else ""
            raise InputError(
                f"this run needs {decimal(needed)} in {workspace.url}, which has {decimal(int(free))} free: "
                f"try {smaller}gaborflow gc, or another --workspace"
            )

    def _batch_size(self, images: int) -> int:
        """A power of two: several batches for each slot, and each within an eighth of a task's memory."""
        engine, values = self.engine, self.views.width + sum(math.prod(kind.framing[:2]) for kind in self.views.every)
        most = min(LARGEST_BATCH, engine.memory // (8 * 4 * values), max(32, images // (4 * engine.slots)))
        return 2 ** int(math.log2(max(1, most)))


def bytes_for_features(views: Views) -> int:
    """For one image, with half as much again for its summary, the fit's scratch and the model."""
    return 4 * views.width * 3 // 2


def stack_bytes(features: Features, stacks: Stacks) -> int:
    """For one image."""
    if not isinstance(features, Gabor):
        return 0
    return len(features.bank) * math.prod(features.size) * {"float32": 4, "float16": 2, "none": 0}[stacks]
