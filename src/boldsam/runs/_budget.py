"""From a budget in bytes to the model that a run trains."""

from collections.abc import Iterator
from typing import Any

from boldsam._core.spelling import spelt_stages, stages_of
from boldsam.data import Data
from boldsam.data.internal import digest_of, parts_of
from boldsam.engine.internal import Graph, compressed
from boldsam.errors import InputError
from boldsam.inputs.kinds import kind_of
from boldsam.models.internal import Cost, Storage, best_stages, mlp_cost, mlp_widths, resnet_cost
from boldsam.recipe import Recipe
from boldsam.recipe.presets import BUDGET_MODEL, METHODS, stages_at
from boldsam.runs._export import source_of

_SMALLEST_CONVOLVED_SIDE = 8


def within_budget(given: Recipe, data: Data) -> Recipe:
    """With the model and its size filled in. What is given already is only checked."""
    _check_method(given)
    assert given.budget is not None
    room, sizes = given.budget - (labels := _label_bytes(given, data)), []
    for choice in _choices(given, data, room):
        sizes.append(labels + _cost(given | choice, data).bytes)
        if sizes[-1] <= given.budget:
            return given | choice
    what = "that model" if given.stages or given.width else "the smallest model for this data"
    raise InputError(
        f"a budget of {given.budget:,} bytes is too small: {what} takes {min(sizes):,}. Pass "
        f"--budget {min(sizes)} or more" + ", since an init run's carries over" * bool(given.init)
    )


def what_was_picked(recipe: Recipe, data: Data) -> str:
    cost = _cost(recipe, data)
    size = f"stages {recipe.stages}" if recipe.stages else f"width {recipe.width}"
    return (
        f"For {recipe.budget:,} bytes: {recipe.model} with {size}. Its file takes at most "
        f"{cost.bytes + _label_bytes(recipe, data):,} bytes, and an example {cost.binary:,} binary "
        f"and {cost.real:,} real multiply-adds."
    )


def _check_method(given: Recipe) -> None:
    weights = METHODS[given.method].weights if given.method in METHODS else given.weights
    if "model" in given and given.model not in (BUDGET_MODEL, "mlp"):
        raise InputError(
            f"a budget picks the size of {BUDGET_MODEL} or mlp: leave out the model, or leave out "
            "the budget and export with --reals int8"
        )
    if weights == "float":
        raise InputError(f"a budget is for binary weights, and {given.method} trains floats")
    if given.posterior:
        raise InputError("a budget is for one model, and a posterior's file holds several draws")


def _choices(given: Recipe, data: Data, room: int) -> Iterator[dict[str, Any]]:
    """The best first."""
    shape, named = data.input_shape, given.model if "model" in given else None
    is_image = len(shape) == 3 and min(shape[1:]) >= _SMALLEST_CONVOLVED_SIDE
    if named == BUDGET_MODEL or (not named and (is_image or given.stages)):
        if len(shape) != 3:
            raise InputError(f"{BUDGET_MODEL} is for images, and this data holds none: use mlp")
        sizes = shape, len(data.classes), room, Storage(bool(given.fault_rate))
        stages = stages_at(given.width) if given.width else best_stages(*sizes)
        yield {"model": BUDGET_MODEL, "stages": given.stages or spelt_stages(stages)}
        if named or given.stages or given.width:
            return
    for width in [given.width] if given.width else reversed(mlp_widths()):
        yield {"model": "mlp", "width": width}


def _cost(recipe: Recipe, data: Data) -> Cost:
    sizes, reals = (data.input_shape, len(data.classes)), Storage(bool(recipe.fault_rate))
    if recipe.model == "mlp":
        return mlp_cost(*sizes, recipe.width or 0, reals)
    return resnet_cost(*sizes, stages_of(recipe.stages), reals)


def _label_bytes(recipe: Recipe, data: Data) -> int:
    """What the file says beside its nodes."""
    inputs, classes = parts_of(data, recipe)[0].inputs, tuple(data.classes)
    fitted = kind_of(inputs).fit(inputs, data.columns, data.standardize, data.pixel_range)
    source = source_of(recipe | {"copies": recipe.copies}, digest_of(data))
    graph = Graph(data.input_shape, [], (len(classes),), classes, fitted, source)
    return len(compressed(graph.interface(), {}))
