"""The report's charts and pictures, as data URLs."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gaborflow.evaluation.metrics import Roc
from gaborflow_flows.operations.comparison import Scored
from gaborflow_flows.report.mosaic import mosaic_png

CURVES = 12  # in one chart


class Chart(NamedTuple):
    """The legend is the page's own text, so that any script shows and nothing in a label is interpreted."""

    title: str
    picture: str
    legend: list[tuple[str, str]]  # text and colour


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def mosaic(planes: np.ndarray, columns: int, signed: bool = False) -> str:
    return _data_url(mosaic_png(planes, columns, signed))


def _colour(number: int) -> str:
    return matplotlib.colors.to_hex(matplotlib.colormaps["tab20"](2 * number % 20 + number // 10 % 2))


def _axes(**settings: Any) -> Axes:
    axes = Figure(figsize=(5.4, 3.7), dpi=160, layout="constrained").subplots()
    axes.set(**settings)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _chart(title: str, axes: Axes, names: Sequence[str]) -> Chart:
    axes.figure.savefig(buffer := io.BytesIO(), format="png")  # type: ignore[union-attr]
    return Chart(title, _data_url(buffer.getvalue()), [(name, _colour(n)) for n, name in enumerate(names)])


def _leading(scored: Sequence[Scored]) -> list[Scored]:
    """The best setting of each recipe, if there are too many curves to read."""
    if len(scored) <= CURVES:
        return list(scored)
    ranked = sorted(scored, key=lambda each: each.merit, reverse=True)
    best = {each.variant.family: each for each in reversed(ranked)}.values()
    return [each for each in scored if any(each is other for other in best)][:CURVES]


def cmc(scored: Sequence[Scored], people: int) -> Chart:
    axes, shown = _axes(xlabel="rank", ylabel="probes identified, %"), _leading(scored)
    for n, each in enumerate(shown):
        curve = each.score.cmc[:people]
        axes.plot(range(1, len(curve) + 1), curve, ".-", color=_colour(n))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _chart("Cumulative match", axes, [each.variant.name for each in shown])


def roc(scored: Sequence[Scored]) -> Chart:
    return _trade_off(
        "ROC", "false accepts, %", "true accepts, %", [(each.variant.name, each.roc) for each in _leading(scored)]
    )


def open_set(scored: Sequence[Scored]) -> Chart:
    curves = [(each.variant.name, each.open_set) for each in _leading(scored)]
    return _trade_off("Open set", "strangers given a name, %", "known faces given the right name, %", curves)


def _trade_off(title: str, cost: str, gain: str, curves: Sequence[tuple[str, Roc | None]]) -> Chart:
    axes, rates = _axes(xlabel=cost, ylabel=gain, xscale="log", xlim=(0.01, 100)), np.geomspace(1e-4, 1, 200)
    for n, (_, curve) in enumerate(curves):
        if curve:
            axes.plot(100 * rates, [100 * curve.true_accept(rate) for rate in rates], color=_colour(n))
    axes.xaxis.set_major_formatter("{x:g}")
    return _chart(title, axes, [name for name, _ in curves])


def sweeps(scored: Sequence[Scored]) -> list[Chart]:
    """The score against each swept setting, with a line for each recipe and choice of the other settings."""
    charts, ranked = [], scored[0].score.rank1 is not None
    for axis, first in enumerate(scored[0].variant.swept):
        lines = defaultdict(list)
        for each in scored:
            family, swept, _ = each.variant
            lines[" ".join([family, *swept[:axis], *swept[axis + 1 :]])].append(
                (swept[axis].partition("=")[2], each.score)
            )
        key, names = first.partition("=")[0], list(lines)[:CURVES]
        axes = _axes(xlabel=key, ylabel="rank-1, % (± sd)" if ranked else "EER, %")
        for n, name in enumerate(names):
            values, scores = zip(*lines[name], strict=True)
            positions = (
                [float(value) for value in values]
                if all(value.replace(".", "", 1).isdecimal() for value in values)
                else values
            )
            heights = [score.rank1 if ranked else score.eer or 0 for score in scores]
            axes.errorbar(
                positions,
                heights,
                [score.rank1_std or 0 for score in scores],
                fmt=".-",
                elinewidth=0.6,
                color=_colour(n),
            )
        charts.append(_chart(f"{'Accuracy' if ranked else 'Error'} against {key}", axes, names))
    return charts


def embedding(points: np.ndarray, people: np.ndarray, labels: Sequence[str]) -> Chart:
    """The probes of the ten people with the most, on the two principal axes of their embedding."""
    chosen = np.argsort(-np.bincount(people), kind="stable")[: min(10, len(np.unique(people)))]
    points, people = points[np.isin(people, chosen)], people[np.isin(people, chosen)]
    u, s, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    plane = np.pad(u[:, :2] * s[:2], ((0, 0), (0, 1)))
    axes = _axes(xticks=[], yticks=[], xlabel="first principal axis", ylabel="second principal axis")
    for n, person in enumerate(chosen):
        axes.scatter(plane[people == person, 0], plane[people == person, 1], s=18, color=_colour(n))
    return _chart("The embedding in two dimensions", axes, [labels[person] for person in chosen])
