"""Choosing the model that makes the most of a budget. It reads no data.

Each size that a family asks about is built and lowered, so that its bytes, multiply-adds and RAM
are those of the graph that an export writes.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import NamedTuple

import torch

from boldsam.engine.describing import multiply_adds, on_a_device
from boldsam.engine.format.deflating import compressed
from boldsam.engine.format.file import encode
from boldsam.engine.format.graph import Graph
from boldsam.engine.format.storage import form_of
from boldsam.engine.plan.integer import made_integer, most_growth
from boldsam.engine.plan.narrow import narrowed
from boldsam.errors import InputError
from boldsam.export.direct import direct_graph
from boldsam.models.building import built_in
from boldsam.models.narrowing import keeps_bytes, narrow_reals
from boldsam.recipe import Recipe
from boldsam.recipe.completing import reals_for
from boldsam.recipe.families import (
    FAMILIES,
    Budget,
    Cost,
    Family,
    Shape,
    Size,
    default_family,
    family_of,
    keys_of,
)
from boldsam.recipe.presets import IMAGE_MODEL, METHODS

_SMALLEST_CONVOLVED_SIDE = 8
# The file's text names each tensor's form and exponent, and how well that compresses depends on
# the trained values. So the bound has this many bytes to spare: once, and for each tensor.
_SPARE_BYTES, _SPARE_A_TENSOR = 32, 4
_SPARE_INSTRUCTIONS = 1.05  # An estimate may fall short of the count.


class _Subject(NamedTuple):
    """All that a model's graph depends on, beside its size."""

    family: Family
    shape: Shape
    outputs: int
    task: str | None
    time_axis: int | None
    reals: str  # Or "integer".

    @classmethod
    def of(cls, recipe: Recipe, family: Family, shape: Shape, outputs: int) -> "_Subject":
        reals = "integer" if recipe.arithmetic == "integer" else reals_for(recipe)
        return cls(family, tuple(shape), outputs, recipe.task, recipe.time_axis, reals)


class Spare(NamedTuple):
    """The flash, the RAM and the instructions that a model must leave unused."""

    flash: int = 0
    ram: int = 0
    instructions: int = 0


def within_budget(given: Recipe, bare: Graph, header: int, spare: Spare) -> Recipe:
    """Fill in the model and size that fit a recipe's `budget` and limits, or check those given.

    `bare` is the model's graph without its nodes, and `header` the bytes of that in a file.
    """
    assert given.budget is not None
    shape, (outputs,) = bare.input_shape, bare.output_shape
    budget, sizes, arenas, works = given.budget, list[int](), list[int](), list[int]()

    @cache
    def fits(subject: _Subject, size: Size) -> bool:
        sizes.append(header + _cost(subject, size).bytes)
        if min(sizes) <= budget < sizes[-1]:  # Else an error may have to name the least size.
            return False
        graph, growth = _stand_in(subject, size)
        device = on_a_device(replace(bare, nodes=graph.nodes))
        sizes[-1] = max(sizes[-1], (device["flash_bytes"] or 0) + growth + spare.flash)
        if sizes[-1] > budget:
            return False
        arenas.append((device["ram_bytes"] or 0) + spare.ram)
        if given.ram and arenas[-1] > given.ram:
            return False
        estimate = (device["instructions_on"] or {}).get(given.target, 0)
        works.append(math.ceil(estimate * _SPARE_INSTRUCTIONS) + spare.instructions)
        return not given.instructions or works[-1] <= given.instructions

    for family in _families(given, shape):
        subject, size = _Subject.of(given, family, shape, outputs), _given_size(given, family)
        choose: Callable[[Budget], Size] = family.for_budget  # type: ignore[assignment]
        size = size or choose(Budget(shape, partial(_cost, subject), partial(fits, subject)))
        if fits(subject, size):
            keys = {"model": family.name} | keys_of(size)
            return given | {key: value for key, value in keys.items() if key not in given}
    if works:
        raise InputError(
            f"no model for this data runs in {given.instructions:,} instructions on "
            f"{given.target}: pass --instructions {min(works)} or more, or use smaller inputs"
        )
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


def cost_of(recipe: Recipe, shape: Shape, outputs: int) -> Cost:
    """Return the cost of the model that a recipe names. The bytes leave out the file's header."""
    family = family_of(recipe.model)
    size = family.size_from(recipe.width, recipe.stages)
    return _cost(_Subject.of(recipe, family, shape, outputs), size)


def _given_size(given: Recipe, family: Family) -> Size | None:
    is_sized = given.width or (given.stages and family.has_stages)
    return family.size_from(given.width, given.stages) if is_sized else None


def _families(given: Recipe, shape: Shape) -> list[Family]:
    """Return the families to try, the best first. Refuse a recipe that a budget cannot serve."""
    if "model" in given and not family_of(given.model).for_budget:
        sized = ", ".join(name for name in FAMILIES if family_of(name).for_budget)
        raise InputError(
            f"a budget picks the size of {sized}: leave out the model, or leave out the budget "
            "and export with --reals int8"
        )
    if (METHODS[given.method].weights if given.method in METHODS else given.weights) == "float":
        raise InputError(
            f"a budget is for binary weights, and {given.method} trains floats: leave one out"
        )
    if given.posterior:
        raise InputError("a budget is for one model, and a posterior has several: leave one out")
    is_image = len(shape) == 3 and min(shape[1:]) >= _SMALLEST_CONVOLVED_SIDE
    for_images = default_family(IMAGE_MODEL, bool(given.fault_rate or given.harden))
    names = [for_images, "mlp"] if is_image else ["mlp"]
    if "model" in given or given.stages or (is_image and given.width):
        names = [given.model if "model" in given else for_images]
    takes = (first := family_of(names[0])).takes
    if len(shape) not in {"images": [3], "series": [2, 3]}.get(takes, [len(shape)]):
        raise InputError(f"{first.name} is for {takes}, and this data holds none: use mlp")
    return list(map(family_of, names))


@lru_cache(maxsize=4)
@torch.no_grad()
def _stand_in(subject: _Subject, size: Size) -> tuple[Graph, int]:
    """Return the graph of an untrained model, and the bytes by which training may lengthen it."""
    keys = {"model": subject.family.name, "task": subject.task, "time_axis": subject.time_axis}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = built_in(Recipe() | keys | keys_of(size), subject.outputs, subject.shape, "boolean")
        for values in (v for v in model.state_dict().values() if v.dim() == 1):
            values.add_(0.1 + 0.1 * torch.rand_like(values))  # An export leaves out a 0 or a 1.
    if subject.reals == "integer":
        graph = made_integer(direct_graph(model.eval(), subject.shape), None, keeps_bytes(model))
        return graph, most_growth(graph, keeps_bytes(model))
    if keeps_bytes(model):
        narrow_reals(model, subject.reals)
    graph = narrowed(direct_graph(model.eval(), subject.shape), subject.reals)
    # Whole numbers may take one byte here, and two after training.
    return graph, sum(
        tensor.size
        for node in graph.nodes
        for role, tensor in node.tensors.items()
        if role != "weight" and role not in node.protected and form_of(tensor) == "int8"
    )


@lru_cache(maxsize=4096)
def _cost(subject: _Subject, size: Size) -> Cost:
    graph, growth = _stand_in(subject, size)
    spare = _SPARE_BYTES + _SPARE_A_TENSOR * sum(len(node.tensors) for node in graph.nodes)
    stored = len(encode(graph)) - len(compressed(graph.interface(), {}))
    return Cost(stored + growth + spare, *multiply_adds(graph))
