"""The report stage: write the files that an evaluation was asked for."""

from collections.abc import Sequence

from gaborflow_flows.jobs import EvaluateJob
from gaborflow_flows.operations.comparison import Comparison
from gaborflow_flows.report.spreadsheets import scores_csv, table_csv
from gaborflow_flows.report.table import as_latex
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_storage.files import files_at
from gaborflow_storage.locations import absolute


@stage("report")
def write_outputs(run: Run, job: EvaluateJob, comparisons: Sequence[Comparison], detector: str | None) -> None:
    """Matplotlib is slow to import, so it is loaded only for what is drawn."""
    scores = [scored.score for comparison in comparisons for scored in comparison.scored]
    if job.scores:
        _write(job.scores, scores_csv(comparisons))
    for table in job.tables:
        _write(table, as_latex(scores, job.command()) if table.lower().endswith(".tex") else table_csv(scores))
    if job.figures:
        from gaborflow_flows.report.figures import figure_files

        for name, content in figure_files(comparisons):
            _write(f"{absolute(job.figures)}/{name}", content)
    if job.report:
        from gaborflow_flows.report.page import render

        _write(job.report, render(job, comparisons, detector))
    run.note(", ".join(job.outputs))


def _write(location: str, content: str | bytes) -> None:
    url = absolute(location)
    files_at(url).write(url, content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)
