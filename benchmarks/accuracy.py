"""The tables of docs/results.md."""

import shutil
from pathlib import Path

from gaborflow.recipe import shipped

from measure import data, gaborflow


def _rank1(scratch: Path, source: str, protocol: str, recipes: str, *options: str) -> dict[str, float]:
    arguments = (
        "--protocol",
        protocol,
        "--recipe",
        recipes,
        "--workspace",
        scratch / "workspace",
        "--no-prefect",
        "--json",
    )
    return {
        each["recipe"]: each["rank1"]
        for each in gaborflow("evaluate", data(source), *arguments, *options).result["results"]
    }


def default(scratch: Path) -> None:
    """The default recipe beside Gabor Fisherfaces and Gabor NNDA."""
    for source, protocol, *options in (
        ("cai/ORL_64x64.mat", f"splits:{data('cai/ORL/2Train')}"),
        ("cai/Yale_64x64.mat", f"splits:{data('cai/Yale/2Train')}"),
        ("cai/YaleB_32x32.mat", f"splits:{data('cai/YaleB/5Train')}"),
        ("yaleb/subset1", f"probe:{data('yaleb/subset5')}"),
        ("orl", "first:2"),
        ("lfw-ten.csv", "first:5"),
        ("yale-eyes.csv", "random:2x50"),
        ("yale-eyes.csv", "random:2x50", "--no-align"),
        ("orl", "first:1"),
        ("lfw", "first:1"),
        ("umist", "first:3"),
    ):
        recipes = "default" if protocol == "first:1" else "default,gabor-fisherfaces,gabor-nnda"
        scores = _rank1(scratch, source, protocol, recipes, *options).values()
        print(
            source,
            protocol.rpartition("/")[2],
            *options,
            "|",
            " | ".join(f"{score:.1f}" for score in scores),
            flush=True,
        )


def methods(scratch: Path) -> None:
    """Every recipe on the first ten published splits of ORL and Yale, with two and with five images a person."""
    columns = []
    for name, train in (("ORL", 2), ("ORL", 5), ("Yale", 2), ("Yale", 5)):
        (splits := scratch / f"{name}{train}").mkdir()
        for split in range(1, 11):
            shutil.copy(data(f"cai/{name}/{train}Train/{split}.mat"), splits)
        where = (scratch, f"cai/{name}_64x64.mat", f"splits:{splits}")
        scores = _rank1(*where, ",".join(shipped()))
        scores |= _rank1(*where, "gabor-nnda,gabor-fisherfaces", "--sweep", "match.distance=l1,cosine")
        columns.append(
            scores | _rank1(*where, "glsda", "--sweep", "projection.textbook=true", "--sweep", "match.distance=l2")
        )
    for recipe in columns[0]:
        print(f"| `{recipe}` |", " | ".join(f"{column[recipe]:.1f}" for column in columns), "|")
