"""How results are printed."""

import json
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

from gaborflow_flows.terminal import plain, say, show_table, size

if TYPE_CHECKING:
    from gaborflow_flows.operations.evaluate import EvaluateResult
    from gaborflow_flows.operations.inspect import Inspection
    from gaborflow_flows.runtime.run import StageReport
    from gaborflow_flows.training import TrainResult
    from gaborflow_storage.sources.entries import Skipped

LISTED = 20  # lines of any one list; --json has them all


def show_json(value: object) -> None:
    print(json.dumps(_as_json(value)))


def _as_json(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _as_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict) or hasattr(value, "_asdict"):
        return {key: _as_json(item) for key, item in (value if isinstance(value, dict) else value._asdict()).items()}
    return [_as_json(item) for item in value] if isinstance(value, list | tuple) else value


def show_list(title: str, lines: Sequence[str]) -> None:
    if lines:
        say(f"{title} ({len(lines):,}):")
        for line in lines[:LISTED]:
            say(f"  {line}")
        if len(lines) > LISTED:
            say(f"  and {len(lines) - LISTED:,} more, which --json lists")


def show_faults(skipped: Sequence["Skipped"], conflicts: Sequence[Sequence[str]] = ()) -> None:
    show_list("Skipped", [f"{each.path}: {each.reason}" for each in skipped])
    show_list("The same picture under different labels", [" = ".join(group) for group in conflicts])


def show_stages(stages: Sequence["StageReport"]) -> None:
    rows = [(each.stage, f"{each.seconds:.1f}", "reused" if each.reused else "ran", each.note) for each in stages]
    show_table(("stage", ">seconds", "", ""), rows)
    say()


def show_training(result: "TrainResult") -> None:
    show_stages(result.stages)
    show_faults(result.skipped, result.conflicts)
    say(f"{'Current model' if result.promoted else 'Refused candidate'}: {result.model}")


def show_evaluation(result: "EvaluateResult") -> None:
    from rich.markup import escape

    from gaborflow_flows.report.table import Table, notes_on

    for summary in result.protocols:
        say(summary.description)
    say()
    table, titles = Table.of(result.results), ["recipe"]
    for column in table.columns:
        above = f"{escape(plain(column.protocol))}\n" if table.groups else ""  # a protocol may name a file
        titles.append(f">{above}{column.title}")
    show_table(titles, ([recipe, *(cell.text for cell in cells)] for recipe, cells in table.rows.items()))
    for note in notes_on(result.results):
        say(note)
    show_faults(result.skipped, result.conflicts)


def show_inspection(found: "Inspection") -> None:
    from gaborflow.labels import sample_of

    each = sorted(found.images_per_person.values())
    sizes = [f"{shape} ({number:,})" for shape, number in found.sizes.items()]
    disk = {kind: size(number) for kind, number in found.disk_bytes.items()}
    say(f"Images:  {found.images:,}")
    say(f"Faces:   {found.faces}")
    if each:
        say(
            f"Found:   {sample_of(found.images_per_person, shown=5)}, "
            f"with {each[0]:,} to {each[-1]:,} images each (median {each[len(each) // 2]:,}; "
            f"{each.count(1):,} with only one)"
        )
    say(f"Labels:  {found.labels}")
    more = f" and {len(sizes) - 5:,} more" if len(sizes) > 5 else ""
    say(f"Sizes:   {', '.join(sizes[:5])}{more}")
    say(
        f"Disk:    {disk['float32']} to train; {disk['float16']} with --stacks float16, "
        f"{disk['none']} with --stacks none"
    )
    say(f"Memory:  about {size(found.memory_bytes)}")
    show_list("Duplicates", [" = ".join(group) for group in found.duplicates])
    show_faults(found.skipped, found.conflicts)
