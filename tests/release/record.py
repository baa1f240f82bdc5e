"""How commit e84dfb4 made the frozen workspaces beside this file. They must never be made anew.

Of the synthetic people, 1 to 12 are in the source. 12 is forgotten, 13 is enrolled and fitted, 15 joins the source and
is rolled back, and 14 is enrolled last. The answers are those of that commit's `identify` and `verify`.
faces.zip is the source as it was last, byte for byte: another release of Pillow writes the same pixels differently.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image

from gaborflow.synthetic import synthetic_face

SMALL = ["features.size=32", "features.stride=8", "features.scales=3", "features.orientations=4", "pca.components=16"]
OPTIONS = [option for setting in SMALL for option in ("--set", setting)]
RECIPES = {"linear": OPTIONS, "nonlinear": ["--recipe", "gabor-isomap", *OPTIONS]}


def draw(folder, people, shots):
    for person in people:
        Path(folder, f"p{person}").mkdir(parents=True, exist_ok=True)
        for shot in shots:
            Image.fromarray(synthetic_face(person, shot, 64)).save(f"{folder}/p{person}/{shot + 1}.png")
    return folder


def record(name, options):
    def run(*arguments):
        command = [sys.executable, "-m", "gaborflow_flows", *arguments, "--workspace", name, "--no-prefect", "--json"]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    train = ["train", draw(f"{name}-faces", range(1, 13), range(3)), "--stacks", "none", *options]
    run(*train)
    run("forget", "p12", "--yes")
    run("enroll", "p13", draw("new", [13], range(2)) + "/p13")
    run(*train)
    draw(f"{name}-faces", [15], range(3))
    run(*train)
    run("rollback")
    run("enroll", "p14", draw("new", [14], range(2)) + "/p14")
    identified = run("identify", draw("probes", range(1, 17), [7]))
    answers = {"identify": identified, "verify": run("verify", "probes/p1/8.png", "probes/p2/8.png")}
    Path(f"{name}.json").write_text(json.dumps(answers) + "\n")
    shutil.make_archive(name, "zip", name)


if __name__ == "__main__":
    for name, options in RECIPES.items():
        record(name, options)
