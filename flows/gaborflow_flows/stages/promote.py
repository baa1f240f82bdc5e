"""The promote stage: the candidate becomes the current model, unless users would lose by it."""

from dataclasses import dataclass, field, replace

from gaborflow_flows.promotion.evidence import Candidate, best_stage, gather
from gaborflow_flows.promotion.people import Changes
from gaborflow_flows.promotion.rule import Decision, decide, listed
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
    best: Outcomes | None = None
    if current:
        evidence, best = gather(registry, current, candidate)
        decision, changes = decide(evidence), evidence.changes
        if decision.promote and not (evidence.other_source or plan.refit):
            staying = min(1, record.people / current.people)
            record = replace(record, most_images=int(staying * evidence.current.images))
    else:
        decision, changes = Decision(True, "it is the first model"), Changes()

    holds = _holds_against(registry, candidate)
    if plan.refit:
        decision = Decision(True, "it was fitted again without a forgotten person")
    elif holds or record.status == "rolled back":
        decision = Decision(False, f"it repeats {holds[0].model if holds else record.name}, which was rolled back")
    if plan.force and not decision.promote:
        decision, best = Decision(True, f"forced, although {decision.reason}"), None
        registry.holds = [hold for hold in registry.holds if hold not in holds]

    run.confirm_lock()
    if decision.promote:
        if outcomes := candidate.outcomes:
            (outcomes.or_better(best) if best else outcomes).remember(run.workspace.stage(best_stage(record.fit)))
        registry.put(replace(record, status="promoted", note=decision.reason))
    elif all(other.status == "refused" for other in registry.records if other.fit == record.fit):
        registry.put(replace(record, status="refused", note=decision.reason))  # an older model keeps its own status
    return Promotion(decision, changes)


def _holds_against(registry: Registry, candidate: Candidate) -> list[Hold]:
    if not registry.holds or candidate.record.fit == registry.require_current().fit:
        return []
    filed = filings(source_faces(candidate.catalog))
    return [hold for hold in registry.holds if repeats(hold, candidate.record.recipe_key, filed)]


def _in_words(promotion: Promotion) -> str:
    decision, changes = promotion.decision, promotion.changes
    renamed = [f"{old} to {new}" for old, new in changes.renamed.items()]
    people = {"added": changes.added, "dropped": changes.dropped, "renamed": renamed}
    said = [f"{'promoted' if decision.promote else 'refused'}: {decision.reason}"]
    return "; ".join(said + [f"{what} {listed(names)}" for what, names in people.items() if names])
