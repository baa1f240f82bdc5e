"""An evaluation's table: a row for each recipe, and columns for each protocol."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from gaborflow_flows.terminal import plain


@dataclass(frozen=True)
class RecipeScore:
    """One recipe's measures under one protocol, in percent. A measure that the protocol lacks is None."""

    recipe: str
    protocol: str
    splits: int
    probes: int  # over all splits
    dimensions: int  # of the whole embedding, in the split where it is widest
    components: int | None = None  # of its projection, where the recipe sets them
    rank1: float | None = None  # the mean over the splits
    rank1_std: float | None = None
    cmc: list[float] = field(default_factory=list)
    named: float | None = None  # known probes given the right name, at the threshold that names 1% of strangers
    accuracy: float | None = None  # of pairs, with each fold's threshold from the others
    accuracy_sem: float | None = None
    eer: float | None = None
    tar_at_1_far: float | None = None

    @property
    def rank5(self) -> float | None:
        return self.cmc[4] if self.cmc else None

    @property
    def other_dimensions(self) -> int:
        """Those of the embedding beside the components that the recipe sets."""
        return max(0, self.dimensions - self.components) if self.components else 0

    @property
    def varies(self) -> bool:
        """Whether a spread between splits means anything: not with one split, nor with one probe in each."""
        return 1 < self.splits < self.probes


class Measure(NamedTuple):
    name: str  # of the score's attribute
    title: str
    spread: str | None = None  # the attribute that follows it, after ±
    leading: bool = False  # it has a column even beside other protocols
    is_error: bool = False  # lower is better

    def text(self, score: RecipeScore) -> str:
        value = getattr(score, self.name)
        if value is None:
            return "–"
        if self.spread and score.varies:
            return f"{value:.1f} ± {getattr(score, self.spread):.1f}"
        return f"{value:.1f}"


MEASURES = (
    Measure("rank1", "rank-1 %", "rank1_std", leading=True),
    Measure("rank5", "rank-5 %"),
    Measure("named", "named %", leading=True),
    Measure("accuracy", "pairs right %", "accuracy_sem", leading=True),
    Measure("eer", "EER %", is_error=True),
    Measure("tar_at_1_far", "TAR % at 1% FAR"),
)


class Cell(NamedTuple):
    text: str
    best: bool = False


class Column(NamedTuple):
    protocol: str
    title: str
    cells: list[Cell]


@dataclass(frozen=True)
class Table:
    recipes: list[str]
    columns: list[Column]

    @classmethod
    def of(cls, scores: Sequence[RecipeScore]) -> "Table":
        """One protocol shows all of its measures, and several show their leading ones."""
        protocols, columns = dict.fromkeys(score.protocol for score in scores), []
        for protocol in protocols:
            under = [score for score in scores if score.protocol == protocol]
            widths = [Cell(f"{score.dimensions:,}") for score in under]
            columns.append(Column(protocol, "dimensions" if len(protocols) == 1 else "dim.", widths))
            for measure in MEASURES:
                measured = any(getattr(score, measure.name) is not None for score in under)
                if measured and (measure.leading or len(protocols) == 1):
                    columns.append(Column(protocol, measure.title, _cells(measure, under)))
        return cls(list(dict.fromkeys(score.recipe for score in scores)), columns)

    @property
    def groups(self) -> dict[str, int]:
        """How many columns each protocol has, if there are several."""
        spans = {protocol: len(list(run)) for protocol, run in groupby(column.protocol for column in self.columns)}
        return spans if len(spans) > 1 else {}

    @property
    def rows(self) -> dict[str, list[Cell]]:
        return {recipe: [column.cells[n] for column in self.columns] for n, recipe in enumerate(self.recipes)}


def _cells(measure: Measure, scores: Sequence[RecipeScore]) -> list[Cell]:
    """The best is judged as printed, so that equal figures look alike. Where all are equal, none is marked."""
    values = [getattr(score, measure.name) for score in scores]
    printed = {round(value, 1) for value in values if value is not None}
    best = min(printed) if measure.is_error else max(printed)
    return [
        Cell(measure.text(score), len(printed) > 1 and value is not None and round(value, 1) == best)
        for score, value in zip(scores, values, strict=True)
    ]


def notes_on(scores: Sequence[RecipeScore]) -> list[str]:
    """What a reader of the table has to be told."""
    notes = []
    if any(score.varies and score.rank1 is not None for score in scores):
        notes.append("Rank-1 is the mean over the splits ± their standard deviation.")
    if any(score.named is not None for score in scores):
        notes.append("Named is the share of known probes given the right name, when 1% of strangers are given one.")
    if any(score.varies and score.accuracy is not None for score in scores):
        notes.append("Pairs right is the mean over the folds ± its standard error.")
    if any(score.other_dimensions for score in scores):
        notes.append(
            "Where the dimensions exceed projection.components, the embedding has other parts, which count in the "
            "scores too. Set match.profile=0 to score the projection alone."
        )
    return notes


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # they would be read as options of the \\ before them
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
    }
)


def _latex(text: str) -> str:
    escaped = plain(text).translate(_LATEX)
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would be set as a dash


def as_latex(scores: Sequence[RecipeScore], command: str) -> str:
    """A `tabular` for the booktabs package, with the best of each column in bold, under comments for its caption."""
    table = Table.of(scores)
    lines = [f"% {plain(comment)}" for comment in (command, r"It needs \usepackage{booktabs}.", *notes_on(scores))]
    lines += [rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}", r"\toprule"]
    if table.groups:
        headings, rules, last = [""], [], 1
        for protocol, span in table.groups.items():
            headings.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex(protocol)}}}")
            rules.append(rf"\cmidrule(lr){{{last + 1}-{last + span}}}")
            last += span
        lines += [_latex_row(headings), " ".join(rules)]
    lines += [_latex_row(["recipe", *(_latex(column.title) for column in table.columns)]), r"\midrule"]
    for recipe, cells in table.rows.items():
        figures = [rf"\textbf{{{_latex(cell.text)}}}" if cell.best else _latex(cell.text) for cell in cells]
        lines.append(_latex_row([_latex(recipe), *figures]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
