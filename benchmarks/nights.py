"""Nights of scheduled training on ORL: bad ones must not harm the model, and ordinary ones must be promoted."""

import random
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from gaborflow import GaborflowError, Model
from gaborflow_flows.jobs import Job, TrainJob
from gaborflow_flows.operations.enroll import enroll
from gaborflow_flows.operations.identify import Probes
from gaborflow_flows.operations.people import forget
from gaborflow_flows.training import Refused, train
from gaborflow_storage.sources.listing import Source
from gaborflow_storage.workspace.layout import Workspace
from gaborflow_storage.workspace.registry import current_model

from measure import data

PEOPLE, SHOTS = range(1, 21), range(1, 7)  # the gallery; their other four images are probes, and 21 to 40 strangers


def photo(person: int, shot: int) -> Path:
    return next(data(f"orl/s{person}").glob(f"{shot}.*"))


class Site:
    """A folder of faces and its workspace."""

    def __init__(self, folder: Path) -> None:
        self.faces, self.workspace = folder / "faces", folder / "workspace"

    def add(self, name: str, person: int, shots: Iterable[int] = SHOTS) -> None:
        (self.faces / name).mkdir(parents=True, exist_ok=True)
        for shot in shots:
            shutil.copyfile(file := photo(person, shot), self.faces / name / f"{person}-{file.name}")

    def remove(self, *people: int) -> None:
        for person in people:
            shutil.rmtree(self.faces / f"s{person}")

    def rename(self, names: dict[str, str]) -> None:
        for old in names:
            (self.faces / old).rename(self.faces / f"{old}.moving")
        for old, new in names.items():
            (self.faces / f"{old}.moving").rename(self.faces / new)

    def move(self, person: int, shot: int, source: int, target: int) -> None:
        file = next((self.faces / f"s{source}").glob(f"{person}-{shot}.*"))
        file.rename(self.faces / f"s{target}" / file.name)

    def files(self) -> list[Path]:
        return sorted(self.faces.glob("*/*"))

    def night(self, force: bool = False) -> tuple[bool, str]:
        """Whether the night's model was promoted, and why."""
        job = TrainJob(data=str(self.faces), workspace=str(self.workspace), stacks="none", tidy=True, force=force)
        try:
            return True, train(job).stages[-1].note
        except Refused as refusal:
            return False, refusal.result.reason
        except GaborflowError as error:
            return False, str(error)

    def answers(self) -> str:
        model: Model = current_model(Workspace.open(str(self.workspace)))[1]
        known = [(person, shot) for person in PEOPLE for shot in range(7, 11)]
        found = model.identify([photo(*each) for each in known])
        right = sum(each.label == f"s{person}" for each, (person, _) in zip(found, known, strict=True))
        strangers = model.identify([photo(person, shot) for person in range(21, 41) for shot in range(6, 11)])
        return f"{right} of {len(known)} known and {sum(bool(each.label) for each in strangers)} of 100 strangers named"


Nights = Callable[[Site], Iterator[str]]
"""Changes a site, and yields the name of each night on which it is to be trained."""


def _shifted(site: Site) -> Iterator[str]:
    site.rename({f"s{person}": f"s{person % 20 + 1}" for person in PEOPLE})
    yield "every name shifted by one"


def _some_shifted(site: Site) -> Iterator[str]:
    site.rename({f"s{person}": f"s{person % 6 + 1}" for person in range(1, 7)})
    yield "30% of names shifted"


def _shifted_and_saved_again(site: Site) -> Iterator[str]:
    list(_saved_again(site))
    site.rename({"s1": "s2", "s2": "s1"})
    yield "two names swapped, and every image saved again"


def _placeholder(site: Site) -> Iterator[str]:
    for file in site.files():
        shutil.copyfile(photo(40, 1), file)
    yield "every image replaced by one placeholder"


def _most_gone(site: Site) -> Iterator[str]:
    site.remove(*range(8, 21))
    for person in range(1, 8):
        site.add(f"s{person}", person, range(7, 11))
    yield "13 people gone, the others with more images"


def _other_people(site: Site) -> Iterator[str]:
    site.remove(*PEOPLE)
    for person in PEOPLE:
        site.add(f"s{person}", person + 20)
    yield "other people at the same path"


def _other_people_mixed_in(site: Site) -> Iterator[str]:
    for person in PEOPLE:
        site.add(f"s{person}", person + 20, range(1, 4))
    yield "a stranger's images in every folder"


def _one_other_person(site: Site) -> Iterator[str]:
    site.remove(1)
    site.add("s1", 21)
    yield "another person in one folder"


def _thumbnails(site: Site) -> Iterator[str]:
    for file in site.files():
        Image.open(file).resize((12, 14)).save(file)
    yield "every image shrunk to 12 × 14"


def _upside_down(site: Site) -> Iterator[str]:
    for file in site.files()[:36]:
        Image.open(file).rotate(180).save(file)
    yield "six people's images turned upside down"


def _subfolders(site: Site) -> Iterator[str]:
    for file in site.files():
        (file.parent / file.stem).mkdir()
        file.rename(file.parent / file.stem / file.name)
    yield "a subfolder for each image"


def _misfiled(site: Site) -> Iterator[str]:
    for night in range(1, 9):
        first, second = 2 * night - 1, 2 * night
        site.move(first, 1, first, second)
        site.move(second, 1, second, first)
        yield f"pair {night} of 8 misfiled"


def _black(site: Site) -> Iterator[str]:
    for number, file in enumerate(site.files()):
        if number % 4:
            Image.fromarray(np.zeros((112, 92), np.uint8)).save(file)
    yield "three images in four black"


def _joining_and_leaving(site: Site) -> Iterator[str]:
    site.add("s21", 21)
    yield "one person joins"
    site.remove(3)
    yield "one leaves"
    for person in range(22, 41):
        site.add(f"s{person}", person)
    yield "nineteen join"


def _renamed(site: Site) -> Iterator[str]:
    site.rename({"s3": "Ada"})
    yield "a folder renamed"
    site.rename({folder.name: f"staff-{folder.name}" for folder in site.faces.iterdir()})
    yield "every folder renamed"


def _moved_back(site: Site) -> Iterator[str]:
    for person in (1, 2, 3):
        site.move(person, 1, person, person + 10)
    site.night(force=True)
    site.add("s4", 4, [7])
    for person in (1, 2, 3):
        site.move(person, 1, person + 10, person)
    yield "three misfiled images moved back"


def _saved_again(site: Site) -> Iterator[str]:
    for file in site.files():
        Image.open(file).save(file.with_suffix(".jpg"), quality=90)
        file.unlink()
    yield "every image saved again as JPEG"


def _harder_people_enrolled(site: Site) -> Iterator[str]:
    folders = [folder for folder in sorted(data("lfw").iterdir()) if len(list(folder.iterdir())) == 5]
    for folder in folders[:15]:
        enroll(Job(workspace=str(site.workspace)), folder.name, Probes([Source(location=str(folder))]), force=True)
    yield "after enrolling 15 harder people"
    site.add("s21", 21)
    yield "and the night after"


def _moved_and_forgotten(site: Site) -> Iterator[str]:
    probes = Probes([Source(location=str(data("orl/s21")))])
    enroll(Job(workspace=str(site.workspace)), "s21", probes)
    site.night()
    site.workspace = site.workspace.rename(site.workspace.with_name("moved"))
    forget(Job(workspace=str(site.workspace)), "s3", lambda erasure: None)
    site.add("s22", 22)
    yield "after moving the workspace and a forget"


def _each_from_the_same_start(scratch: Path, cases: Iterable[Nights], then: Callable[[Site], str]) -> None:
    site = Site(scratch / "site")
    for person in PEOPLE:
        site.add(f"s{person}", person)
    site.night()
    print("at the start |", site.answers())
    (scratch / "site").rename(scratch / "start")
    for case in cases:
        site = Site(Path(shutil.copytree(scratch / "start", scratch / "site")))
        for name in case(site):
            promoted, reason = site.night()
            print(name, "promoted" if promoted else "REFUSED", reason, then(site), sep=" | ", flush=True)
        shutil.rmtree(scratch / "site")


def bad_nights(scratch: Path) -> None:
    """Mishaps to a source of ORL's first 20 people, and whom the current model names after each."""
    names = (_shifted, _some_shifted, _shifted_and_saved_again, _subfolders, _misfiled)
    people = (_most_gone, _other_people, _one_other_person, _other_people_mixed_in)
    images = (_placeholder, _black, _thumbnails, _upside_down)
    _each_from_the_same_start(scratch, (*names, *people, *images), Site.answers)


def good_nights(scratch: Path) -> None:
    """Changes to the same source that must be promoted."""
    cases = (_joining_and_leaving, _renamed, _moved_back, _saved_again, _harder_people_enrolled, _moved_and_forgotten)
    _each_from_the_same_start(scratch, cases, lambda site: "")


def ordinary_nights(scratch: Path, nights: int = 100, seed: int = 0) -> None:
    """Nights on which, at random, people join, leave or are renamed, and images come and go."""
    site, chance = Site(scratch), random.Random(seed)
    names = {person: f"s{person}" for person in PEOPLE}
    for person, name in names.items():
        site.add(name, person, range(1, 6))
    site.night()
    refused = 0
    for night in range(1, nights + 1):
        events = [_ordinary_change(site, names, chance, night) for _ in range(chance.randint(1, 2))]
        promoted, reason = site.night()
        refused += not promoted
        print(night, ", ".join(events), reason if promoted else f"REFUSED: {reason}", sep=" | ", flush=True)
    print(f"{refused} of {nights} nights were refused")


def _ordinary_change(site: Site, names: dict[int, str], chance: random.Random, night: int) -> str:
    event = chance.choice(["joins", "leaves", "is renamed", "gains images", "gains images", "loses an image"])
    person = chance.choice(sorted(names))
    if event == "joins" and len(names) < 40:
        person = chance.choice([other for other in range(1, 41) if other not in names])
        names[person] = f"s{person}"
        site.add(names[person], person, chance.sample(range(1, 11), chance.randint(2, 6)))
    elif event == "leaves" and len(names) > 15:
        shutil.rmtree(site.faces / names.pop(person))
    elif event == "is renamed":
        site.rename({names[person]: (name := f"s{person}-{night}")})
        names[person] = name
    elif event == "loses an image" and len(files := sorted((site.faces / names[person]).iterdir())) > 2:
        chance.choice(files).unlink()
    else:
        event = "gains images"
        site.add(names[person], person, chance.sample(range(1, 11), 3))
    return f"s{person} {event}"
