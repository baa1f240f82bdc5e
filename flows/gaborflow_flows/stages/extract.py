"""The extract stage: the stacks and features of a catalog's faces."""

from collections.abc import Sequence
from functools import partial

from gaborflow.features.kinds import Gabor
from gaborflow.features.views import Views
from gaborflow_flows.jobs import Stacks
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_flows.stages.batches import extract_batch
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.workspace.catalogs import save_catalog
from gaborflow_storage.workspace.runs import LastExtraction
from gaborflow_storage.workspace.stores.dataset import Dataset
from gaborflow_storage.workspace.stores.inventory import Inventory


@stage("extract")
def extract(
    run: Run, catalog: Catalog, views: Views, stacks: Stacks, strict: bool = False, stored: Sequence[str] = ()
) -> Dataset:
    """Compute whichever stacks and features the workspace lacks. Any families in `stored` are the ones to use."""
    inventory = Inventory.take(run.workspace, run.cluster, catalog, views, stacks, stored)
    run.families.add(inventory.family)
    batches = inventory.batches()
    run.cluster.expect(sum(len(batch.positions) for batch in batches))
    for written in run.cluster.map(partial(extract_batch, views, stacks), batches):
        inventory.add(written)
        run.segments.update(written.urls)
    dataset = inventory.dataset(run.segments)
    dataset.catalog.checked(strict)
    run.note(f"{dataset.extracted:,} extracted, {len(dataset) - dataset.extracted:,} reused", not dataset.extracted)
    return dataset


def publish(run: Run, dataset: Dataset) -> str:
    """Make this the data set that `open_stacks` shows. Returns the name of its catalog."""
    name, features = save_catalog(run.workspace, dataset.catalog), dataset.views.main
    bank = [features.scales, features.orientations] if isinstance(features, Gabor) else None
    LastExtraction(name, dataset.family, dataset.stack_family, bank).save(run.workspace)
    return name
