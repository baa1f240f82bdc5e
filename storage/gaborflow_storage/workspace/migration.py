"""The one place that knows older workspace formats.

A command that only reads takes an older workspace as it is, and writes nothing. The first command that changes it
calls `migrate`. Each step can be repeated, and the format's number is written last.

Format 2 adds to format 1: the registry's holds, the fields of `Record` that have defaults, and `LastRun.failed`.
"""

from typing import Any

from gaborflow_storage.workspace.layout import WORKSPACE_FORMAT, Workspace
from gaborflow_storage.workspace.registry import Registry


def migrate(workspace: Workspace) -> None:
    """Bring a workspace to today's format. This needs its lock."""
    if workspace.stored_format() < WORKSPACE_FORMAT:
        _hold_rollbacks(Registry.read(workspace))
        workspace.mark()


def _hold_rollbacks(registry: Registry) -> None:
    """Format 1 knew a rollback only by the status of the models that it undid."""
    from gaborflow_storage.workspace.holds import hold_against  # it loads NumPy, which status does without

    if registry.holds or not (current := registry.current):
        return
    fitted = min(record.number for record in registry.records if record.fit == current.fit)
    undone = [record for record in registry.records if record.status == "rolled back" and record.number > fitted]
    if undone:
        registry.holds = [hold_against(registry.workspace, record, current) for record in undone]
        registry.save()


def upgraded_last_run(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 said only in words whether a run failed."""
    return {"failed": document["outcome"] not in ("promoted", "nothing to do"), **document}
