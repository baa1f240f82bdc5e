"""The calibrate stage: fits on parts of the set give the threshold for strangers, and a score."""

from dataclasses import replace

from gaborflow.archive import pack, unpack, unpack_optional
from gaborflow.evaluation import hold_out
from gaborflow.evaluation.hold_out import Calibrated
from gaborflow.numerics.engine import SERIAL
from gaborflow.search.thresholds import Calibration, HoldOut
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_flows.stages.pca import Fitting
from gaborflow_flows.terminal import count
from gaborflow_storage.keys import key_of
from gaborflow_storage.workspace.cache import Computed, cached

CALIBRATION_VERSION = 1  # raise it whenever this stage's output changes


@stage("calibrate")
def calibrate(run: Run, fitting: Fitting) -> tuple[Fitting, Calibrated]:
    fit, dataset = fitting.fit, fitting.dataset
    key = "calibrate-" + key_of(
        CALIBRATION_VERSION, fitting.stages[-1], dataset.label_key, fit.recipe.match.model_dump()
    )

    def compute() -> Computed:
        found = hold_out.calibrate(fit, fitting.outsiders, run.cluster if dataset.small else SERIAL)
        return {}, pack("calibration", found.calibration) | pack("hold_out", found.hold_out)

    _, arrays, reused = cached(run.workspace.stage(key), compute)
    tested = unpack_optional("hold_out", HoldOut, arrays)
    run.note(_in_words(tested, fit.recipe.match.false_accept), reused)
    return replace(fitting, stages=[*fitting.stages, key]), Calibrated(
        unpack("calibration", Calibration, arrays), tested
    )


def _in_words(tested: HoldOut | None, rate: float) -> str:
    threshold = f"the threshold aims to name at most {100 * rate:g}% of strangers" if rate < 1 else "no threshold"
    if not tested:
        return f"{threshold}; no image could be set aside to test with"
    return (
        f"{threshold}; of {count(len(tested.keys), 'known face')} set aside in turn, {tested.named.mean():.1%} "
        f"got their name, and {tested.nearest.mean():.1%} were nearest to the right person"
    )
