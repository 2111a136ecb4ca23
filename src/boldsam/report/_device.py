"""What a model needs of a device, in all and by layer, beside its budget."""

from typing import Any, NamedTuple

from boldsam.engine.c.layerwise import program_for
from boldsam.engine.describing import describe_graph
from boldsam.errors import InputError
from boldsam.report.case import Advice, Case

_USUAL_TARGET = "cortex-m4"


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
    limits = case.run.recipe.to_dict() if case.run else {}
    target, needs = limits.get("target") or _USUAL_TARGET, []
    try:
        program = program_for(case.graph)
    except InputError:
        program, columns = None, ["Bytes in the file", "Binary operations", "Real operations"]
        keys, layers = (
            ("bytes", "binary_operations", "real_operations"),
            describe_graph(case.graph)["layers"],
        )
        rows = {layer["name"]: [layer[key] for key in keys] for layer in layers}
    else:
        work, columns = program.instructions(target), ["Flash, bytes", "RAM, bytes", "Instructions"]
        rows = {name: [*own, work[name]] for name, own in program.memory_by_layer().items()}
        needs = [
            Need("Flash in C, beside the code", program.constant_bytes, "bytes"),
            Need("RAM in C", program.arena_bytes, "bytes", "ram", limits.get("ram")),
            Need(
                f"One answer on {target}",
                work.total(),
                "instructions",
                "instructions",
                limits.get("instructions"),
            ),
        ]
    file = Need("Packed file", case.file_bytes or 0, "bytes", "budget", limits.get("budget"))
    tops = [max(1, *column) for column in zip(*rows.values(), strict=True)]
    return {
        "needs": [file, *needs],
        "target": program and target,
        "columns": columns,
        "rows": rows,
        "tops": tops,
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
