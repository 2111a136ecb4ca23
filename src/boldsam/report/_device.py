"""What a model needs of a device, in all and by layer, beside its budget."""

from typing import Any, NamedTuple

from boldsam.engine.c.program import Program
from boldsam.engine.describing import describe_graph
from boldsam.report.case import Advice, Case


class Need(NamedTuple):
    """One thing that a device must have enough of, and the key of the recipe that limits it."""

    title: str
    amount: int
    unit: str
    key: str | None = None
    limit: int | None = None


def device_of(case: Case) -> dict[str, Any] | None:
    if case.graph is None:
        return None
    about = describe_graph(case.graph)
    memory = {} if about["ram_bytes"] is None else Program(case.graph).memory_by_layer()
    wanted = [
        ("Packed file", case.file_bytes, "bytes", "budget"),
        ("Flash in C, beside the code", about["flash_bytes"], "bytes", None),
        ("RAM in C", about["ram_bytes"], "bytes", "ram"),
        ("One answer on a Cortex-M4", about.get("instructions"), "instructions", "instructions"),
    ]
    limits = case.run.recipe.to_dict() if case.run else {}
    needs = [Need(*own, limits.get(own[3] or "")) for own in wanted if own[1] is not None]
    if memory:
        work = {layer["name"]: layer.get("instructions") for layer in about["layers"]}
        columns = ["Flash, bytes", "RAM, bytes", "Instructions"]
        rows = {name: [*own, work.get(name) or 0] for name, own in memory.items()}
    else:
        columns = ["Bytes in the file", "Binary operations", "Real operations"]
        keys = "bytes", "binary_operations", "real_operations"
        rows = {layer["name"]: [layer[key] for key in keys] for layer in about["layers"]}
    tops = [max(1, *column) for column in zip(*rows.values(), strict=True)]
    return {"needs": needs, "is_c": bool(memory), "columns": columns, "rows": rows, "tops": tops}


def device_advice(device: dict[str, Any] | None) -> list[Advice]:
    return [
        Advice(
            f"The model is over its --{need.key}",
            f"{need.title}: {need.amount:,} {need.unit}, and the limit is {need.limit:,}.",
        )
        for need in (device["needs"] if device else ())
        if need.limit and need.amount > need.limit
    ]
