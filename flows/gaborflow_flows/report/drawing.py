"""Drawing a chart as SVG or PDF. Each series has a marker of its own, so that none depends on its colour."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import matplotlib.style
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gaborflow_flows.terminal import plain

Format = Literal["svg", "pdf"]

MARKERS = "os^Dv*PX<>hp"
DASHES = ("-", "--", "-.", ":")
COLOURS = ("#000000", "#0072b2", "#d55e00", "#007a59", "#a0508a", "#8a6500")  # all dark enough to print in grey
MARKERS_ON_A_CURVE = 8
LEGEND_WIDTH = 60  # characters
STYLE = {
    "font.size": 9,
    "svg.fonttype": "none",  # text stays text, which the viewer sets in whatever script it is in
    "svg.hashsalt": "gaborflow",  # the same chart gives the same file
    "pdf.fonttype": 42,  # TrueType, as publishers ask
}


class Series(NamedTuple):
    name: str
    x: Any  # numbers, or the names of categories
    y: Any
    spread: Any = None  # of y, drawn as error bars


@dataclass(frozen=True)
class Chart:
    name: str  # for its files
    title: str
    x_label: str
    y_label: str
    series: list[Series]  # at most as many as there are MARKERS
    kind: Literal["points", "ranks", "rates", "scatter"] = "points"  # rates are curves over a logarithmic percentage
    caption: str = ""
    left_out: Sequence[str] = ()  # the names of what it does not show


def draw(chart: Chart, form: Format) -> bytes:
    """With its legend, and without its title and caption, which belong to the page that shows it."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # in an SVG, the font is only used to measure text
        figure = Figure(figsize=(5.2, 3.3))
        axes = figure.subplots()
        handles = [_plot(axes, chart, number, series, form) for number, series in enumerate(chart.series)]
        _dress(axes, chart)
        _legend(axes, handles, [_shown(series.name, form) for series in chart.series], len(chart.left_out))
        undated = {"Date": None} if form == "svg" else {"CreationDate": None}
        figure.savefig(buffer := io.BytesIO(), format=form, bbox_inches="tight", metadata=undated)
    return buffer.getvalue()


def _plot(axes: Axes, chart: Chart, number: int, series: Series, form: Format) -> Artist:
    colour = COLOURS[number % len(COLOURS)]
    x = [_shown(value, form) if isinstance(value, str) else value for value in series.x]
    step = max(1, len(x) // MARKERS_ON_A_CURVE) if chart.kind == "rates" else 1
    (line,) = axes.plot(
        x,
        series.y,
        color=colour,
        linestyle="none" if chart.kind == "scatter" else DASHES[number % len(DASHES)],
        linewidth=1.1,
        marker=MARKERS[number],
        markersize=5,
        markerfacecolor="none" if number % 2 == 0 else colour,
        markevery=(number * step // len(chart.series), step),  # staggered, for curves that coincide
    )
    if series.spread is not None:
        axes.errorbar(x, series.y, series.spread, fmt="none", ecolor=colour, elinewidth=0.6, capsize=2)
    return line


def _dress(axes: Axes, chart: Chart) -> None:
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    if chart.kind == "rates":
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    elif chart.kind == "ranks":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif chart.kind == "scatter":
        axes.set(xticks=[], yticks=[])


def _legend(axes: Axes, handles: Sequence[Artist], names: Sequence[str], left_out: int) -> None:
    """Under the axes, where it hides nothing. The names go in afterwards: one that starts with _ would be dropped."""
    columns = max(1, min(4, LEGEND_WIDTH // (max(map(len, names)) + 6)))
    legend = axes.legend(
        handles,
        [""] * len(names),
        title=f"{len(names):,} of {len(names) + left_out:,} are shown" if left_out else None,
        loc="upper center",
        bbox_to_anchor=(0.5, -0.16),
        ncols=columns,
        frameon=False,
        handlelength=3.5,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(textwrap.fill(name, LEGEND_WIDTH))


def _shown(text: str, form: Format) -> str:
    """Users' text, never read as a formula. A PDF spells out the characters that its font lacks."""
    text = plain(text)
    if form == "pdf":
        font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
        text = "".join(c if font.get_char_index(ord(c)) else ascii(c)[1:-1] for c in text)
    return text.replace("$", r"\$")
