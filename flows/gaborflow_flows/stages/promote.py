"""The promote stage: the candidate becomes the current model, unless users would lose by it."""

from dataclasses import dataclass, field, replace

from gaborflow_flows.promotion.evidence import Candidate, best_stage, gather
from gaborflow_flows.promotion.people import Changes
from gaborflow_flows.promotion.rule import Decision, Evidence, decide, listed
from gaborflow_flows.promotion.scores import Outcomes
from gaborflow_flows.runtime.run import Run, stage
from gaborflow_flows.stages.gallery import Plan
from gaborflow_storage.sources.catalog import Catalog
from gaborflow_storage.workspace.catalogs import source_faces
from gaborflow_storage.workspace.erasure import erase_forgotten
from gaborflow_storage.workspace.holds import filings, repeats
from gaborflow_storage.workspace.people import Roster
from gaborflow_storage.workspace.registry import Hold, Record, Registry


@dataclass(frozen=True)
class Promotion:
    decision: Decision
    changes: Changes = field(default_factory=Changes)
    unchanged: bool = False  # the candidate was the current model already


@stage("promote")
def promote(run: Run, record: Record, catalog: Catalog, validation: Catalog | None, plan: Plan) -> Promotion:
    registry = Registry.read(run.workspace)
    unchanged = registry.current is not None and registry.current.name == record.name
    if unchanged:
        if validation:
            record = Candidate.scored(record, registry.load(record), catalog, validation).record
        promotion = Promotion(Decision(True, "nothing changed, so the current model stays"), unchanged=True)
        run.confirm_lock()
        registry.put(record)
        run.note(promotion.decision.reason, reused=True)
    else:
        promotion = _judge(run, registry, Candidate.scored(record, registry.load(record), catalog, validation), plan)
        run.note(_in_words(promotion))
    if promotion.decision.promote and Roster.read(run.workspace).unerased:
        erase_forgotten(run.workspace)
    return promotion


def _judge(run: Run, registry: Registry, candidate: Candidate, plan: Plan) -> Promotion:
    record, current = candidate.record, registry.current
    if not current:
        return _list(run, registry, candidate, Promotion(Decision(True, "it is the first model")))
    evidence, best = gather(registry, current, candidate)
    decision = decide(evidence)
    if plan.refit:
        decision = Decision(True, "it was fitted again without a forgotten person")
        return _list(run, registry, candidate, Promotion(decision, evidence.changes), best)

    filed = filings(source_faces(candidate.catalog)) if registry.holds else set()
    repeated = [
        hold for hold in registry.holds if record.fit != current.fit and repeats(hold, record.recipe_key, filed)
    ]
    held = [hold.model for hold in repeated if not _overrides(hold, record, filed, evidence)]
    if held or record.status == "rolled back":
        decision = Decision(False, f"it repeats {held[0] if held else record.name}, which was rolled back")
    if decision.promote and not evidence.other_source:
        most_images = int(evidence.current.images * min(1, record.people / current.people))
        candidate = replace(candidate, record=replace(record, most_images=most_images))
    if plan.force and not decision.promote:
        decision, best = Decision(True, f"forced, although {decision.reason}"), None
    if decision.promote:
        registry.holds = [hold for hold in registry.holds if hold not in repeated]
    return _list(run, registry, candidate, Promotion(decision, evidence.changes), best)


def _overrides(hold: Hold, record: Record, filed: set[str], evidence: Evidence) -> bool:
    """Asking for another recipe or source is a decision too, unless it is the very one that was rolled back."""
    if evidence.other_recipe and record.recipe_key != hold.recipe_key:
        return True
    return evidence.other_source and not repeats(replace(hold, went=[]), record.recipe_key, filed)


def _list(
    run: Run, registry: Registry, candidate: Candidate, promotion: Promotion, best: Outcomes | None = None
) -> Promotion:
    """Enter the candidate in the registry. `best` are the outcomes that later candidates must also live up to."""
    record = replace(candidate.record, note=promotion.decision.reason)
    run.confirm_lock()
    if promotion.decision.promote:
        if outcomes := candidate.outcomes:
            (outcomes.or_better(best) if best else outcomes).remember(run.workspace.stage(best_stage(record.fit)))
        registry.put(replace(record, status="promoted"))
    elif all(other.status == "refused" for other in registry.records if other.fit == record.fit):
        registry.put(replace(record, status="refused"))  # an older model that it repeats keeps its own status
    return promotion


def _in_words(promotion: Promotion) -> str:
    decision, changes = promotion.decision, promotion.changes
    renamed = [f"{old} to {new}" for old, new in changes.renamed.items()]
    people = {"added": changes.added, "dropped": changes.dropped, "renamed": renamed}
    said = [f"{'promoted' if decision.promote else 'refused'}: {decision.reason}"]
    return "; ".join(said + [f"{what} {listed(names)}" for what, names in people.items() if names])
