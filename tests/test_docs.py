"""The manual's examples run, and its links lead somewhere."""

import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from gaborflow.methods import METHODS

from drawn import draw, draw_people

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_python_examples_run(tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", "\n".join(blocks("python.md", "python"))], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith("synthetic-01 ")


def test_the_example_of_a_new_method_trains(cli, faces, monkeypatch):
    exec(blocks("architecture.md", "python")[0], defined := {"__name__": "example"})
    monkeypatch.setitem(METHODS, "smooth", defined["Smooth"])
    assert cli.train(faces, "--set", "projection.method=smooth")["promoted"]


ELSEWHERE = {  # commands that need a server or licensed data, and the tests that run them
    "schedule": "flows/runtime/test_prefect.py",
    "serve": "flows/service",
    "resnet:ResNet|party": "gaborflow/features/test_outside.py, with a class of its own",
    "s3://": "flows/runtime/test_s3.py",
    "feret": "flows/operations/test_evaluate.py",
    "evaluate (DATA|cai/)": "flows/test_accuracy.py",
}


def commands_of(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines = [line.removeprefix(".venv/bin/") for line in lines if not re.search("|".join(ELSEWHERE), line)]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("gaborflow ")]


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(cli, tmp_path, monkeypatch, page):
    """On synthetic crops, under every name that the pages give a data set or a picture."""
    (draw_people(tmp_path / "faces", range(10), range(3)) / "p0").rename(tmp_path / "faces/ada")
    (tmp_path / "photos").symlink_to("faces")
    draw_people(tmp_path / "others", range(30, 36), range(2))
    for n in range(12):
        draw(tmp_path / f"pile/{n}.png", 40 + n // 4, n)
    for name in ("photo.jpg", "group.jpg"):
        draw(tmp_path / name, 20, kind="JPEG")
    draw(tmp_path / "faces/ada/1.jpg", 0, 5, "JPEG")
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    if page.name in ("scheduling.md", "python.md"):
        cli.train("faces", "--only", "^p[1-9]")
        cli.train("faces")
    for command in commands_of(page):
        outcome = cli.run(*command[: command.index(">") if ">" in command else None])
        assert outcome.status == 0, (command, outcome.err)
        if ">" in command:
            Path(command[-1]).write_text(outcome.out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
                for heading in re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            ]
