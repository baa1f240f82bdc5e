"""The stages that `review` and `group` share with training: from a catalog to its principal components."""

from gaborflow.errors import InputError
from gaborflow.recipe import load_recipe
from gaborflow_flows.jobs import SurveyJob
from gaborflow_flows.runtime.run import Run
from gaborflow_flows.stages.catalog import list_background, recipe_for
from gaborflow_flows.stages.extract import extract
from gaborflow_flows.stages.faces import Pick, check_alignment, choose_detector, find_faces
from gaborflow_flows.stages.pca import Fitting, reduce
from gaborflow_storage.sources.catalog import Catalog


def find_all_faces(run: Run, job: SurveyJob, catalog: Catalog, pick: Pick) -> list[Catalog]:
    """The catalog's faces, and then the background's if there is one."""
    others = [list_background(run, job.background, catalog)] if job.background else []
    detector = choose_detector(run, job.finding, job.data.url, [catalog, *others])
    check_alignment(catalog, others, finds=detector is not None)
    return find_faces(run, detector, job.data.url, [catalog, *others], pick).catalogs


def extract_and_reduce(run: Run, job: SurveyJob, catalog: Catalog, background: Catalog | None = None) -> Fitting:
    """With the default recipe's features, which training then finds in the cache."""
    # With a cohort, one or two labels would get no principal components.
    recipe = recipe_for(load_recipe("default", ["match.cohort=false"]), catalog.checked(job.data.strict))
    dataset = extract(run, catalog, recipe.stored_views, "none", job.data.strict)
    if len(set(dataset.pictures)) < 2:
        raise InputError(f"{job.data.location} has only one picture of a face, so there is nothing to compare")
    others = extract(run, background, recipe.stored_views, "none") if background else None
    return reduce(run, recipe, dataset, others)
