"""Each command and Python call that takes photographs, on a small set and on one twenty times its size."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gaborflow import Recogniser
from gaborflow_storage import open_features, open_model

from measure import data, gaborflow, race, setting


def entry_points(scratch: Path) -> None:
    """The commands and the Python calls, on 250 and on 5,000 of LFW's photographs."""
    photos = sorted(Path(setting("GABORFLOW_LFW")).glob("[M-Z]*/*"))
    for size in (250, 5000):
        folder = scratch / str(size)
        for photo in photos[:size]:
            (person := folder / "photos" / photo.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(photo, person)
        seconds = race(_commands(folder) | _calls(folder), rounds=1)[0]
        print(
            f"{size:,} photographs: " + ", ".join(f"{name} {value:.2f} s" for name, value in seconds.items()),
            flush=True,
        )


def _commands(folder: Path) -> dict[str, Callable[[], object]]:
    """In order. `review`, `group` and `evaluate` start from cold, as `train` does."""
    source, guest = folder / "photos", min(data("photos/known").glob("A*/*"))
    fresh = ("--detector", "cascade", "--no-prefect", "--workspace")
    trained = ("--workspace", folder / "workspace")
    commands = {
        "train": ("train", source, *fresh, folder / "workspace"),
        "identify": ("identify", source, *trained),
        "identify --annotate": ("identify", source, "--annotate", folder / "named", *trained),
        "embed": ("embed", source, "--out", folder / "faces.npz", *trained),
        "verify": ("verify", guest, guest, *trained),
        "enroll": ("enroll", "guest", guest, "--force", *trained),
        "enroll --undo": ("enroll", "guest", "--undo", *trained),
        "review": ("review", source, "--report", folder / "review.html", *fresh, folder / "review"),
        "group": ("group", source, "--out", folder / "people.csv", *fresh, folder / "group"),
        "evaluate": ("evaluate", source, "--protocol", "open:2x3", *fresh, folder / "evaluate"),
    }
    return {name: partial(gaborflow, *arguments) for name, arguments in commands.items()}


def _calls(folder: Path) -> dict[str, Callable[[], object]]:
    photos, workspace = sorted(folder.glob("photos/*/*")), folder / "workspace"
    recogniser = Recogniser(detector="cascade", stranger="nobody")
    return {
        "Recogniser.fit": lambda: recogniser.fit(photos, [photo.parent.name for photo in photos]),
        "Recogniser.predict": lambda: recogniser.predict(photos),
        "Model.identify": lambda: recogniser.model_.identify(photos),
        "Model.embed": lambda: recogniser.model_.embed(photos),
        "open_model": lambda: open_model(workspace),
        "all of open_features": lambda: open_features(workspace).max().compute(),
    }
