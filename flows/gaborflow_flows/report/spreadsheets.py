"""An evaluation as CSV: its table, and every probe's result."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from gaborflow.evaluation.split_scores import Trial
from gaborflow_flows.operations.comparison import Comparison
from gaborflow_flows.report.table import MEASURES, RecipeScore

Row = Mapping[str, object]

PROBE_COLUMNS = ("path", "label", "predicted", "match", "distance", "rank", "genuine_distance")
PAIR_COLUMNS = ("path1", "path2", "same", "distance")


def table_csv(scores: Sequence[RecipeScore]) -> str:
    """A row for each protocol and recipe, with every measure unrounded."""
    columns = ["recipe", "protocol", "splits", "probes", "dimensions"]
    columns += [name for measure in MEASURES for name in (measure.name, measure.spread) if name]
    return _csv(columns, ({name: getattr(score, name) for name in columns} for score in scores))


def scores_csv(comparisons: Sequence[Comparison]) -> str:
    """A row for each probe or pair, of each split, recipe and protocol. Several protocols add a column."""
    columns = ["recipe", "split"]
    for comparison in comparisons:
        columns += [name for name in (PAIR_COLUMNS if comparison.pairs else PROBE_COLUMNS) if name not in columns]
    if len(comparisons) > 1:
        columns.append("protocol")
    return _csv(columns, (row for comparison in comparisons for row in _rows(comparison)))


def _rows(comparison: Comparison) -> Iterator[Row]:
    catalog = comparison.dataset.catalog
    paths, labels = [face.entry.path for face in catalog.faces], catalog.labels
    for scored in comparison.scored:
        for number, (split, trial) in enumerate(zip(comparison.splits, scored.trials, strict=True), 1):
            rows = _probe_rows(trial, paths, labels) if split.same is None else _pair_rows(trial, split.same, paths)
            for row in rows:
                yield {"recipe": scored.variant.name, "split": number, "protocol": comparison.protocol, **row}


def _probe_rows(trial: Trial, paths: Sequence[str], labels: Sequence[str]) -> Iterator[Row]:
    for n in np.argsort(trial.probes):
        probe, match, known = trial.probes[n], trial.match[n], np.isfinite(trial.genuine[n])
        yield {
            "path": paths[probe],
            "label": labels[probe],
            "predicted": labels[match],
            "match": paths[match],
            "distance": trial.distance[n],
            "rank": trial.rank[n] if known else None,
            "genuine_distance": trial.genuine[n] if known else None,
        }


def _pair_rows(trial: Trial, same: np.ndarray, paths: Sequence[str]) -> Iterator[Row]:
    for (first, second), is_same, distance in zip(trial.probes, same, trial.distance, strict=True):
        yield {"path1": paths[first], "path2": paths[second], "same": int(is_same), "distance": distance}


def _csv(columns: Sequence[str], rows: Iterable[Row]) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(columns)
    writer.writerows([_inert(row.get(name)) for name in columns] for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
