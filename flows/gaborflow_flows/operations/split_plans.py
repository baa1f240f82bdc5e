"""Which images a protocol fits on, and which it probes with."""

from dataclasses import dataclass, replace

import numpy as np

from gaborflow.errors import InputError
from gaborflow.evaluation.protocols import Protocol, Split, pair_splits
from gaborflow_flows.runtime.run import Run
from gaborflow_flows.stages.catalog import list_images
from gaborflow_flows.stages.faces import Pick, check_alignment
from gaborflow_storage.files import files_at
from gaborflow_storage.locations import absolute
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.sources.label_rules import natural
from gaborflow_storage.sources.listing import Source
from gaborflow_storage.sources.lists import read_pairs
from gaborflow_storage.sources.splits import read_splits


@dataclass(frozen=True)
class Plan:
    """A protocol's images, and the splits that its files dictate. Others wait until the usable images are known."""

    protocol: Protocol
    listed: Catalog
    dictated: list[Split] | None = None

    @property
    def pick(self) -> Pick:
        """A pair's labels are its answer, so they must not choose its faces."""
        return "prominent" if self.protocol.kind == "pairs" else "own"

    @property
    def faces_key(self) -> tuple[str, Pick]:
        """Plans of one data set that agree in this have the same faces."""
        return self.protocol.path if self.protocol.kind == "probe" else "", self.pick

    def splits(self, usable: Catalog, seed: int) -> list[Split]:
        """By place in `usable`, which is what is left of the listed images."""
        if self.dictated is None:
            return self._drawn(usable, seed)
        paths = {face.entry.path for face in usable.faces}
        kept = np.array([face.entry.path in paths for face in self.listed.faces])
        numbers = np.where(kept, np.cumsum(kept) - 1, -1)
        return [split.renumbered(numbers) for split in self.dictated]

    def _drawn(self, usable: Catalog, seed: int) -> list[Split]:
        """Only `first` goes by the order of a list's rows."""
        faces, people = usable.faces, usable.faces.named[1]
        if self.protocol.kind == "first":
            return self.protocol.splits(people)
        names = [(natural(face.entry.path), face.key, face.person) for face in faces]
        order = np.array(sorted(range(len(faces)), key=names.__getitem__))
        return [split.renumbered(order) for split in self.protocol.splits(people[order], seed)]


def plan_splits(run: Run, source: Source, catalog: Catalog, protocol: Protocol) -> Plan:
    """Read the files that the protocol names. `catalog` is that of `source`."""
    size, url = len(catalog.faces), absolute(protocol.path)
    match protocol.kind:
        case "probe":
            probes = list_images(run, source.at(protocol.path).aligned_if(catalog.aligned))
            check_alignment(catalog, [probes], finds=False)
            both = replace(catalog, faces=catalog.faces + probes.faces, skipped=catalog.skipped + probes.skipped)
            return Plan(protocol, both, [Split(np.arange(size), np.arange(size, len(both.faces)))])
        case "splits":
            if catalog.skipped or catalog.left_out:
                raise InputError(
                    f"split files count images by position, and some of {source.location} are unreadable or forgotten"
                )
            return Plan(protocol, catalog, read_splits(url, size))
        case "pairs":
            paths = [face.entry.path for face in catalog.faces]
            listed = read_pairs(files_at(url).stat(url), protocol.path, source.encoding, paths)
            pairs = np.array([(pair.first, pair.second) for pair in listed])
            same = np.array([pair.same for pair in listed])
            return Plan(protocol, catalog, pair_splits(catalog.faces.named[1], pairs, same, listed.folds))
    return Plan(protocol, catalog)
