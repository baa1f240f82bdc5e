"""Commands that describe data sets and recipes, and compare them."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gaborflow.errors import InputError
from gaborflow_flows.cli import options as o
from gaborflow_flows.cli import output
from gaborflow_flows.cli.pipeline import through_prefect
from gaborflow_flows.terminal import show_table

Recipes = Annotated[list[str] | None, Option(metavar="A,B", help="The recipes to compare. [default: default]")]
Protocol = Annotated[
    list[str] | None,
    Option(
        help="first:5, random:2x50, loo, kfold:5, open:5x10, splits:DIR, probe:DATA or pairs:FILE. "
        "Repeatable. [default: kfold:5]"
    ),
]
Sweeps = Annotated[list[str] | None, Option(metavar="KEY=A,B,C", help="Try each value of a setting. Repeatable.")]
Seed = Annotated[int | None, Option(min=0, help="For the protocols random, kfold and open. [default: 0]")]
Tables = Annotated[
    list[str] | None, Option(metavar="FILE.csv|FILE.tex", help="Write the table as CSV or LaTeX. Repeatable.")
]
Figures = Annotated[str | None, Option(metavar="DIR", help="Write each figure into this folder, as SVG and as PDF.")]
Sheet = Annotated[Path | None, Option(metavar="FILE.png", help="Draw the faces as the bank will see them.")]


@o.taking(read=o.reader, place=o.watched_placement)
def evaluate(
    read: o.Reader,
    place: o.Placement,
    data: o.Data,
    recipe: Recipes = None,
    protocol: Protocol = None,
    overrides: o.Set = None,
    sweep: Sweeps = None,
    detector: o.Detector = "auto",
    background: o.Background = None,
    seed: Seed = None,
    report: Annotated[str | None, Option(metavar="FILE.html", help="Write a self-contained report.")] = None,
    scores: Annotated[str | None, Option(metavar="FILE.csv", help="Write every probe's result.")] = None,
    table: Tables = None,
    figures: Figures = None,
    no_prefect: o.NoPrefect = False,
    as_json: o.Json = False,
) -> None:
    """Compare recipes on the same splits."""
    from gaborflow_flows.jobs import EvaluateJob
    from gaborflow_flows.operations.evaluate import evaluate_recipes

    first, *more = protocol or ["kfold:5"]
    source = read(data)
    job = EvaluateJob.parse(
        {
            "data": source,
            "recipes": [name.strip() for group in recipe or ["default"] for name in group.split(",")],
            "protocol": first,
            "more_protocols": more,
            "overrides": overrides or (),
            "sweeps": sweep or (),
            "detector": detector,
            "background": source.for_background(background) if background else None,
            "seed": seed,
            "report": report,
            "scores": scores,
            "tables": table or (),
            "figures": figures,
            **place,
        }
    )
    job.check()
    result = evaluate_recipes(job) if no_prefect else through_prefect("evaluate", job)
    (output.show_json if as_json else output.show_evaluation)(result)


@o.taking(o.without_prefect, read=o.reader, place=o.placement)
def inspect(
    read: o.Reader,
    place: o.Placement,
    data: o.Data,
    recipe: o.Recipe = "default",
    overrides: o.Set = None,
    detector: o.Detector = "auto",
    sheet: Sheet = None,
    as_json: o.Json = False,
) -> None:
    """Describe a data set, and what training on it would take."""
    from gaborflow.recipe import load_recipe
    from gaborflow_flows.jobs import check_output
    from gaborflow_flows.operations.inspect import inspect_source
    from gaborflow_flows.runtime.cluster import Cluster

    source, loaded = read(data), load_recipe(recipe, overrides or ())
    if sheet:
        check_output("--sheet", str(sheet), (".png",), source)
    with Cluster(place["scheduler"], place["workers"]) as cluster:
        cluster.check_workers([source.url])
        found, picture = inspect_source(source, loaded, detector, cluster, sheet is not None)
    if sheet and picture:
        sheet.write_bytes(picture)
    (output.show_json if as_json else output.show_inspection)(found)


def recipes(
    name: Annotated[str | None, Argument(help="Print this recipe, with every setting.")] = None,
    overrides: o.Set = None,
    as_json: o.Json = False,
) -> None:
    """List the recipes, or print one."""
    from gaborflow.recipe import as_toml, load_recipe, shipped

    if overrides and not name:
        raise InputError("--set needs the name of a recipe, as in: gaborflow recipes default --set KEY=VALUE")
    described = [(each, text.partition("\n")[0].removeprefix("# ")) for each, text in shipped().items()]
    if name and as_json:
        output.show_json(load_recipe(name, overrides or ()).model_dump())
    elif name:
        print(as_toml(load_recipe(name, overrides or ())), end="")
    elif as_json:
        output.show_json({"recipes": [{"name": each, "description": line} for each, line in described]})
    else:
        show_table(("recipe", ""), described)


COMMANDS = (inspect, evaluate, recipes)
