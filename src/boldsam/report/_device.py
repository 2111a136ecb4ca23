"""What a model needs of a device, in all and by layer, beside its budget."""

from typing import Any, NamedTuple

from boldsam.engine.c.layerwise import program_for
from boldsam.engine.describing import describe_graph, on_a_device
from boldsam.report.case import Advice, Case

_USUAL_TARGET = "cortex-m4"
_IN_C = "Flash, bytes", "RAM, bytes", "Instructions"
_IN_FILE = {"bytes": "Bytes", "binary_operations": "Binary ops", "real_operations": "Real ops"}


class Need(NamedTuple):
    """One thing that a device must have enough of, and the key of the recipe that limits it."""

    title: str
    amount: int
    unit: str
    key: str = ""
    limit: int | None = None


def device_of(case: Case) -> dict[str, Any] | None:
    if case.graph is None:
        return None
    limits = case.run.recipe.to_dict() if case.run else {}
    about = on_a_device(case.graph, target := limits.get("target", _USUAL_TARGET))
    needs = [Need("Packed file", case.file_bytes or 0, "bytes", "budget")]
    if about["ram_bytes"] is None:
        layers, target = describe_graph(case.graph)["layers"], None
        rows = {own["name"]: [own[key] for key in _IN_FILE] for own in layers}
    else:
        memory, work = program_for(case.graph).memory_by_layer(), about["instructions_by_layer"]
        rows = {name: [*own, work[name]] for name, own in memory.items()}
        unit = "A second of sound" if case.graph.events else "One answer"
        needs += [
            Need("Flash in C, beside the code", about["flash_bytes"], "bytes", "budget"),
            Need("RAM in C", about["ram_bytes"], "bytes", "ram"),
            Need(f"{unit} on {target}", about["instructions"], "instructions", "instructions"),
        ]
    return {
        "needs": [need._replace(limit=limits.get(need.key)) for need in needs],
        "target": target,
        "columns": _IN_C if target else _IN_FILE.values(),
        "rows": rows,
        "tops": [max(1, *column) for column in zip(*rows.values(), strict=True)],
    }


def device_advice(device: dict[str, Any] | None) -> list[Advice]:
    return [
        Advice(
            f"The model is over its --{need.key}",
            f"{need.title}: {need.amount:,} {need.unit}, and the limit is {need.limit:,}.",
        )
        for need in (device["needs"] if device else ())
        if need.limit and need.amount > need.limit
    ]
