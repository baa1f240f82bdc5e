"""Which stacks and features the workspace has, and the batches that would make the rest."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.filesize import decimal

from gaborflow.errors import InputError
from gaborflow.features.kinds import Features, Gabor
from gaborflow.features.views import Views
from gaborflow.numerics.engine import Engine
from gaborflow_storage.keys import key_of
from gaborflow_storage.sources.catalog import Catalog, Face
from gaborflow_storage.workspace.layout import Stacks, Workspace
from gaborflow_storage.workspace.stores.dataset import Dataset, Place
from gaborflow_storage.workspace.stores.segments import Family, Segment, locate, mend

VERSION = 2  # of decoding, the bank and pooling: raise it whenever their output changes
LARGEST_BATCH = 1024


@dataclass(frozen=True)
class Batch:
    """Images that lack the same things, and the families' folders to write those in."""

    faces: list[Face]
    features: str | None
    stacks: str | None

    def __str__(self) -> str:
        return f"the batch of {len(self.faces)} images from {self.faces[0].entry.path} to {self.faces[-1].entry.path}"


@dataclass(frozen=True)
class Written:
    features: Segment | None
    stacks: Segment | None
    skipped: dict[str, str]  # reasons, by key


class _Lack(NamedTuple):
    """The folders of the families that an image is missing from."""

    features: str | None
    stacks: str | None


@dataclass
class Inventory:
    """For one choice of settings. The dictionaries are by image key."""

    workspace: Workspace
    engine: Engine
    views: Views
    stacks: Stacks
    family: str
    stack_family: str | None
    with_features: dict[str, Place]
    with_stacks: dict[str, Place]
    unusable: dict[str, str]  # and why

    @classmethod
    def take(
        cls,
        workspace: Workspace,
        engine: Engine,
        views: Views,
        alignment: str,
        stacks: Stacks,
        stored: Sequence[str] = (),
    ) -> "Inventory":
        family, stack_family = f"features/{key_of(VERSION, views.settings, alignment)}", None
        if isinstance(views.main, Gabor) and stacks != "none":
            stack_family = f"stacks/{key_of(VERSION, views.main.stack_settings, alignment, stacks)}"
            stack_family = next((name for name in stored if name.startswith("stacks/")), stack_family)
        family = next((name for name in stored if name.startswith("features/")), family)
        segments = _sound_segments(workspace, engine, family)
        unusable = {key: reason for segment in segments for key, reason in segment.skipped.items()}
        with_stacks = locate(_sound_segments(workspace, engine, stack_family)) if stack_family else {}
        return cls(workspace, engine, views, stacks, family, stack_family, locate(segments), with_stacks, unusable)

    def batches_for(self, faces: list[Face]) -> list[Batch]:
        """Each missing image once. Refuses work that the disk cannot hold."""
        features, stacks = [name and self.workspace.family(name) for name in (self.family, self.stack_family)]
        lacking: dict[_Lack, list[Face]] = defaultdict(list)
        for key, face in {face.key: face for face in faces}.items():
            lack = _Lack(None if key in self.with_features else features, None if key in self.with_stacks else stacks)
            if any(lack) and key not in self.unusable:
                lacking[lack].append(face)
        self._check_disk(lacking)
        batches = []
        for lack, group in lacking.items():
            step = self._batch_size(len(group))
            batches += [Batch(group[start : start + step], *lack) for start in range(0, len(group), step)]
        return batches

    def add(self, written: Written) -> list[str]:
        """Take in what a batch wrote. Returns the keys that it extracted."""
        self.unusable |= written.skipped
        self.with_features |= locate(filter(None, [written.features]))
        self.with_stacks |= locate(filter(None, [written.stacks]))
        return segment.keys if (segment := written.features or written.stacks) else []

    def dataset(self, catalog: Catalog) -> Dataset:
        places = [self.with_features[face.key] for face in catalog.faces]
        stores = dict.fromkeys(self.with_stacks[face.key][0].store for face in catalog.faces if self.stack_family)
        return Dataset(catalog, self.views, self.family, places, self.engine, self.stack_family, list(stores))

    def _check_disk(self, lacking: dict[_Lack, list[Face]]) -> None:
        workspace, stack = self.workspace, stack_bytes(self.views.main, self.stacks)
        row = bytes_for_features(self.views)
        for_features = row * sum(len(faces) for lack, faces in lacking.items() if lack.features)
        for_stacks = stack * sum(len(faces) for lack, faces in lacking.items() if lack.stacks)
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
    """For one image, with a third more for the fit's scratch and the model."""
    return 4 * views.width * 4 // 3


def stack_bytes(features: Features, stacks: Stacks) -> int:
    """For one image."""
    if not isinstance(features, Gabor):
        return 0
    return len(features.bank) * math.prod(features.size) * {"float32": 4, "float16": 2, "none": 0}[stacks]


def _sound_segments(workspace: Workspace, engine: Engine, name: str) -> list[Segment]:
    """A family's segments. Those whose files were touched since they were written are verified first."""
    family = Family.scan(workspace.family(name))
    verdicts = zip(family.touched, engine.map(mend, family.touched), strict=True)
    damaged = {segment.url for segment, sound in verdicts if not sound}
    return [segment for segment in family.segments if segment.url not in damaged]
