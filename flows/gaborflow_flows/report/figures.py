"""An evaluation's figures: what each one shows, and what it leaves out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gaborflow.evaluation.metrics import Roc
from gaborflow.evaluation.protocols import Protocol
from gaborflow_flows.operations.comparison import Comparison, Scored
from gaborflow_flows.report.drawing import MARKERS, Chart, Series, draw
from gaborflow_flows.report.table import RecipeScore
from gaborflow_flows.terminal import count

MOST_CURVES = len(MARKERS)
MOST_PEOPLE = 10  # in the scatter plot
RATES = np.geomspace(1e-4, 1, 201)


def figure_files(comparisons: Sequence[Comparison]) -> Iterator[tuple[str, bytes]]:
    """The name and content of each figure's files. A name starts with the protocol's number and kind."""
    for number, comparison in enumerate(comparisons, 1):
        prefix = f"{number}-{Protocol.parse(comparison.protocol).kind}"
        for chart in charts_of(comparison):
            yield f"{prefix}-{chart.name}.svg", draw(chart, "svg")
            yield f"{prefix}-{chart.name}.pdf", draw(chart, "pdf")


def charts_of(comparison: Comparison) -> list[Chart]:
    """Those that this protocol has."""
    shown = _leading(comparison.scored)
    curves = [] if comparison.pairs else [_cmc(shown, len(comparison.dataset.named[0]))]
    if rocs := [_rates(each, each.roc) for each in shown if each.roc]:
        curves.append(Chart("roc", "ROC", "false accepts, %", "true accepts, %", rocs, "rates"))
    if named := [_rates(each, each.open_set) for each in shown if each.open_set]:
        labels = "strangers given a name, %", "known probes given the right name, %"
        curves.append(Chart("open-set", "Open set", *labels, named, "rates"))
    names = {each.variant.name for each in shown}
    left_out = [each.variant.name for each in comparison.scored if each.variant.name not in names]
    charts = _sweeps(comparison) + [replace(chart, left_out=left_out) for chart in curves]
    return charts if comparison.pairs else [*charts, _embedding(comparison)]


def _leading(scored: Sequence[Scored]) -> list[Scored]:
    """If there are too many curves to read, the best recipes, each at its best setting."""
    if len(scored) <= MOST_CURVES:
        return list(scored)
    best: dict[str, Scored] = {}
    for each in sorted(scored, key=lambda each: each.merit, reverse=True):
        best.setdefault(each.variant.family, each)
    return list(best.values())[:MOST_CURVES]


def _cmc(scored: Sequence[Scored], people: int) -> Chart:
    depth = min(people, len(scored[0].score.cmc))
    series = [Series(each.variant.name, range(1, depth + 1), each.score.cmc[:depth]) for each in scored]
    return Chart("cmc", "Cumulative match", "rank", "probes identified, %", series, "ranks")


def _rates(scored: Scored, curve: Roc) -> Series:
    return Series(scored.variant.name, 100 * RATES, [100 * curve.true_accept(rate) for rate in RATES])


def _sweeps(comparison: Comparison) -> list[Chart]:
    """The score against each swept setting, with a line for each recipe and choice of the other settings."""
    charts = []
    for axis, setting in enumerate(comparison.scored[0].variant.swept):
        lines: dict[str, dict[str, RecipeScore]] = defaultdict(dict)
        for each in comparison.scored:
            others = list(each.variant.swept)
            value = others.pop(axis).partition("=")[2]
            lines[" ".join([each.variant.family, *others])][value] = each.score
        key, names = setting.partition("=")[0], list(lines)
        measure = "pairs right, %" if comparison.pairs else "rank-1, %"
        series = [_swept(name, lines[name]) for name in names[:MOST_CURVES]]
        chart = Chart(f"sweep-{key}", f"Accuracy against {key}", key, measure, series, left_out=names[MOST_CURVES:])
        if comparison.best.score.varies:
            spread = "standard error" if comparison.pairs else "standard deviation between splits"
            chart = replace(chart, caption=f"The bars reach one {spread} each way.")
        charts.append(chart)
    return charts


def _swept(name: str, scores: dict[str, RecipeScore]) -> Series:
    """Numbers are put in order, and other values stay as they were given."""
    positions: Sequence[float | str]
    try:
        values = sorted(scores, key=float)
        positions = [float(value) for value in values]
    except ValueError:
        positions = values = list(scores)
    ordered = [scores[value] for value in values]
    heights = [score.rank1 if score.accuracy is None else score.accuracy for score in ordered]
    spreads = [score.rank1_std if score.accuracy is None else score.accuracy_sem for score in ordered]
    if others := max(score.other_dimensions for score in ordered):  # the axis alone would overstate what few can do
        name += f" (with {count(others, 'other dimension')})"
    return Series(name, positions, heights, spreads if ordered[0].varies else None)


def _embedding(comparison: Comparison) -> Chart:
    """The first split's probes of the people with the most, on the two principal axes of their embedding."""
    (labels, everyone), trial = comparison.dataset.named, comparison.best.trials[0]
    people = everyone[trial.probes[: len(trial.sketch)]]
    sizes = np.bincount(people)
    chosen = np.argsort(-sizes, kind="stable")[: min(MOST_PEOPLE, np.count_nonzero(sizes))]
    shown = np.isin(people, chosen)
    points, people = trial.sketch[shown], people[shown]
    u, s, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    plane = np.pad(u[:, :2] * s[:2], ((0, 0), (0, 1)))  # an embedding may have one dimension only
    series = [Series(labels[person], plane[people == person, 0], plane[people == person, 1]) for person in chosen]
    caption = (
        f"{len(points):,} of the first split's {count(len(trial.probes), 'probe')}, under "
        f"{comparison.best.variant.name}."
    )
    if len(chosen) < len(labels):
        sample = f" in a sample of {len(trial.sketch):,}" if len(trial.sketch) < len(trial.probes) else ""
        caption += f" It shows the {count(len(chosen), 'person', 'people')} with the most probes{sample}."
    left_out = [labels[person] for person in np.setdiff1d(np.arange(len(labels)), chosen)]
    axes = "first principal axis", "second principal axis"
    return Chart("embedding", "The embedding in two dimensions", *axes, series, "scatter", caption, left_out)
