"""From a budget in bytes to the model that a run trains."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from boldsam._core.spelling import spelt_stages, stages_of
from boldsam.data import Data
from boldsam.data.internal import digest_of, parts_of
from boldsam.engine.internal import Graph, compressed, narrowed, on_a_device
from boldsam.errors import InputError
from boldsam.export.saving import graph_of
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.models.internal import (
    Cost,
    Storage,
    best_stages,
    built_in,
    mlp_binary_cost,
    mlp_cost,
    mlp_widths,
    resnet_cost,
    series_cost,
    series_stages,
)
from boldsam.recipe import Recipe
from boldsam.recipe.internal import reals_for
from boldsam.recipe.presets import (
    BUDGET_MODEL,
    METHODS,
    SERIES_MODEL,
    STAGES,
    TABLE_MODEL,
    stages_at,
)
from boldsam.runs._export import source_of
from boldsam.runs._inputs import preprocessing_for

Shape = tuple[int, ...]

_SMALLEST_CONVOLVED_SIDE = 8
_SHRINK, _LEAST_ROOM = 0.85, 1000
_COSTS: dict[str, Callable[..., Cost]] = {
    BUDGET_MODEL: resnet_cost,
    SERIES_MODEL: series_cost,
    "mlp": mlp_cost,
    TABLE_MODEL: mlp_binary_cost,
}


def within_budget(given: Recipe, data: Data, shape: Shape) -> Recipe:
    """With the model and its size filled in. What is given already is only checked."""
    _check_method(given)
    assert given.budget is not None
    preprocessing = preprocessing_for(given, data, parts_of(data, given)[0])
    labels, classes, sizes = _label_bytes(given, data, shape, preprocessing), len(data.classes), []
    arenas, ceiling = list[int](), given.budget
    for choice in _choices(given, shape, classes, given.budget - labels):
        sizes.append(labels + _cost(given | choice, shape, classes).bytes)
        # Tracing takes a second, so a choice must be clearly smaller than the last that was traced.
        if sizes[-1] <= ceiling:
            if given.ram:
                arenas.append(_arena_bytes(given | choice, shape, classes, preprocessing))
            if not given.ram or arenas[-1] <= given.ram:
                return given | choice
            ceiling = round(_SHRINK * sizes[-1])
    if arenas:
        raise InputError(
            f"no model for this data runs in {given.ram:,} bytes of RAM: pass --ram {min(arenas)} "
            "or more, or use smaller inputs"
        )
    what = "that model" if given.stages or given.width else "the smallest model for this data"
    raise InputError(
        f"a budget of {given.budget:,} bytes is too small: {what} takes {min(sizes):,}. Pass "
        f"--budget {min(sizes)} or more" + ", since an init run's carries over" * bool(given.init)
    )


@torch.no_grad()
def _arena_bytes(recipe: Recipe, shape: Shape, classes: int, preprocessing: Preprocessing) -> int:
    with torch.random.fork_rng(devices=[]):
        model = built_in(recipe, classes, shape, "boolean")
        for values in (p for p in model.parameters() if p.dim() == 1):
            values.add_(0.1 * torch.rand_like(values))  # An export leaves out a 0 or a 1.
    graph = narrowed(graph_of(model, shape, None, preprocessing), reals_for(recipe))
    return on_a_device(graph)["ram_bytes"] or 0


def what_was_picked(recipe: Recipe, data: Data, shape: Shape, preprocessing: Preprocessing) -> str:
    cost = _cost(recipe, shape, len(data.classes))
    size = f"stages {recipe.stages}" if recipe.stages else f"width {recipe.width}"
    return (
        f"For {recipe.budget:,} bytes: {recipe.model} with {size}. Its file takes at most "
        f"{cost.bytes + _label_bytes(recipe, data, shape, preprocessing):,} bytes, and an example "
        f"{cost.binary:,} binary and {cost.real:,} real multiply-adds."
    )


def _check_method(given: Recipe) -> None:
    weights = METHODS[given.method].weights if given.method in METHODS else given.weights
    if "model" in given and given.model not in _COSTS:
        raise InputError(
            f"a budget picks the size of {', '.join(_COSTS)}: leave out the model, or leave out "
            "the budget and export with --reals int8"
        )
    if weights == "float":
        raise InputError(f"a budget is for binary weights, and {given.method} trains floats")
    if given.posterior:
        raise InputError("a budget is for one model, and a posterior's file holds several draws")


def _choices(given: Recipe, shape: Shape, classes: int, room: int) -> Iterator[dict[str, Any]]:
    """The best first."""
    named = given.model if "model" in given else None
    is_image = len(shape) == 3 and min(shape[1:]) >= _SMALLEST_CONVOLVED_SIDE
    if named == SERIES_MODEL:
        if len(shape) != 2:
            raise InputError(f"{SERIES_MODEL} is for series, and this data holds none")
        ladder = [stages_at(given.width, named)] if given.width else list(series_stages())
        yield from ({"stages": given.stages or spelt_stages(own)} for own in reversed(ladder))
        return
    if named == BUDGET_MODEL or (not named and (is_image or given.stages)):
        if len(shape) != 3:
            raise InputError(f"{BUDGET_MODEL} is for images, and this data holds none: use mlp")
        sizes = shape, classes, room, Storage(bool(given.fault_rate))
        stages = stages_at(given.width) if given.width else best_stages(*sizes)
        yield {"model": BUDGET_MODEL, "stages": given.stages or spelt_stages(stages)}
        if given.stages or given.width:
            return
        while given.ram and (room := round(_SHRINK * room)) > _LEAST_ROOM:
            stages = best_stages(shape, classes, room, Storage(bool(given.fault_rate)))
            yield {"model": BUDGET_MODEL, "stages": spelt_stages(stages)}
        if named:
            return
    for width in [given.width] if given.width else reversed(mlp_widths()):
        yield {"model": named or "mlp", "width": width}


def _cost(recipe: Recipe, shape: Shape, classes: int) -> Cost:
    size = stages_of(recipe.stages) if recipe.model in STAGES else recipe.width
    shape = shape[::-1] if recipe.time_axis == 2 else shape
    return _COSTS[recipe.model](shape, classes, size, Storage(bool(recipe.fault_rate)))


def _label_bytes(recipe: Recipe, data: Data, shape: Shape, preprocessing: Preprocessing) -> int:
    """What the file says beside its nodes."""
    stored = recipe | {"copies": recipe.copies, "reader": recipe.reader}
    classes, source = tuple(data.classes), source_of(stored, digest_of(data))
    graph = Graph(shape, [], (len(classes),), classes, preprocessing, source)
    return len(compressed(graph.interface(), {}))
