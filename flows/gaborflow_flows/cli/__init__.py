"""The command line. Each command imports what it needs when it runs, so that the quick ones stay quick."""

import atexit
import gc
import logging
import os
import signal
import sys
import warnings

import typer

import gaborflow
from gaborflow.errors import GaborflowError, InputError
from gaborflow_flows.cli import cleaning, people, pipeline, recognition, serving, study, upkeep
from gaborflow_flows.runtime.own_process import log_to_stderr, prepare_process
from gaborflow_flows.terminal import warn

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

for _module in (pipeline, recognition, serving, people, study, cleaning, upkeep):  # in the order of --help
    for _command in _module.COMMANDS:
        app.command()(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gaborflow {gaborflow.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Print the version."),
) -> None:
    """Face recognition by Gabor wavelets and subspace learning."""


def main() -> None:
    """Exit with 0, with 1 for a failed run or a damaged workspace, or with 2 for bad input."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # the server still gets its logs
    os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
    os.environ.setdefault("DO_NOT_TRACK", "1")
    # NumPy and SciPy each bring an OpenBLAS, and the idle one's threads would spin on the other's cores.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    warnings.filterwarnings("ignore", module="PIL")  # an image is either usable, or listed with its reason
    prepare_process()
    gc.set_threshold(50_000)  # a catalog is millions of small tuples, and the usual collections double its time
    atexit.register(gc.freeze)  # the last collection would walk every library's objects, for a quarter of a second
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log_to_stderr("gaborflow", logging.WARNING if sys.stderr.isatty() else logging.INFO)  # a terminal has progress bars
    for name in ("distributed.client", "distributed.batched"):  # what they log ends the run with an error of our own
        logging.getLogger(name).disabled = True
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except (GaborflowError, OSError, MemoryError) as error:
        warn(f"error: {error or 'out of memory'}")
        sys.exit(2 if isinstance(error, InputError) else 1)
