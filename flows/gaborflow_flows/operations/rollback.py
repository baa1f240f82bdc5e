"""Going back to an earlier model."""

from dataclasses import replace

from gaborflow.errors import InputError
from gaborflow.settings import suggestion
from gaborflow_flows.jobs import Job
from gaborflow_flows.operations.current import Change, make_current
from gaborflow_flows.runtime.run import running
from gaborflow_storage.workspace.holds import filings_of, hold_against, repeats
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.registry import Record, Registry


def rollback(job: Job, name: str | None = None) -> Change:
    """Make a model current again: the one named, or else the fit before the current one. It holds until overridden."""
    with running(job, "rollback", create=False) as run:
        registry = Registry.read(run.workspace)
        target = _named(registry, name) if name else _previous(registry)
        model = registry.load(target)
        filed = filings_of(run.workspace, target)
        undone = {record.fit: record for record in _undone_by(registry, target) if record.fit != target.fit}

        registry.holds = [hold for hold in registry.holds if not repeats(hold, target.recipe_key, filed)]
        registry.holds += [hold_against(run.workspace, record, target) for record in undone.values()]
        registry.records = [
            replace(record, status="rolled back") if record.fit in undone else record for record in registry.records
        ]
        restored = replace(target, status="promoted")
        return make_current(run, registry, restored, model, Roster.read(run.workspace), take_back=True)


def _named(registry: Registry, name: str) -> Record:
    records = {record.name: record for record in registry.records}
    if name not in records:
        raise InputError(f"no model {name!r}; {suggestion(name, records)}")
    return records[name]


def _previous(registry: Registry) -> Record:
    registry.require_current()
    if len(registry.fits) < 2:
        raise InputError("there is no earlier model to roll back to")
    return registry.fits[-2]


def _undone_by(registry: Registry, target: Record) -> list[Record]:
    """The models promoted since the target. Choosing one that was refused or rolled back undoes nothing."""
    promoted = registry.promoted
    return promoted[promoted.index(target) + 1 :] if target in promoted else []
