"""Deciding whether a run computes in integers, and making and running its integer model."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldsam.engine.describing import multiply_adds, room_for
from boldsam.engine.format.graph import Graph
from boldsam.engine.model import PackedModel
from boldsam.engine.plan.integer import made_integer
from boldsam.examples.rows import chunks
from boldsam.export.saving import graph_of
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.models.narrowing import keeps_bytes
from boldsam.recipe import Recipe
from boldsam.recipe.families import family_of
from boldsam.recipe.presets import METHODS
from boldsam.recipe.values import is_own
from boldsam.tasks import Task

# Ranges come from as many examples as take so many multiply-adds, within these limits.
_WORK, _FEWEST, _MOST = 4_000_000_000, 32, 4096


def arithmetic_for(given: Recipe, preprocessing: Preprocessing) -> str:
    """Return what a new run computes in: integers, unless it asks for floats or needs them."""
    is_built_in = not is_own(given.model)
    weights = METHODS[given.method].weights if given.method in METHODS else given.weights
    needing_floats = {
        "a model of your own": not is_built_in,
        given.model: is_built_in and family_of(given.model).needs_floats,
        f"{given.method}, which trains floats,": weights == "float",
        "a posterior": given.posterior,
        "a certificate's holdout": given.holdout,
        "fault_rate": given.fault_rate,
        "unknown": given.unknown,
        "this data's preprocessing": preprocessing.exponent is None,
    }
    cause = next((name for name, applies in needing_floats.items() if applies), None)
    if cause and given.arithmetic == "integer":
        warnings.warn(f"{cause} needs floats, so arithmetic is ignored", stacklevel=2)
    return "float" if cause else given.to_dict().get("arithmetic", "integer")


def integer_graph(
    model: nn.Module, bare: Graph, budget: int | None, batches: Iterable[Tensor]
) -> Graph:
    """Return a trained model in whole numbers, with the ranges of the first training `batches`.

    `bare` is its file's graph without the nodes. Per-channel values get a byte each only if the
    budget needs that, since it costs some accuracy.
    """
    graph = graph_of(model, bare.input_shape, bare.classes, bare.preprocessing)
    count = min(max(_WORK // sum(multiply_adds(graph)), _FEWEST), _MOST)
    inputs = (x for batch in batches for x in batch.float().cpu().numpy())
    wide = made_integer(graph, x := np.stack(list(islice(inputs, count))))
    if budget and keeps_bytes(model) and room_for(replace(bare, nodes=wide.nodes)) > budget:
        return made_integer(graph, x, in_bytes=True)
    return wide


def predictor(graph: Graph, task: Task) -> Callable[[Any], Any]:
    """Return a function from stored examples to the task's prediction, by the engine."""
    packed, own = PackedModel(graph, None, torch.get_num_threads()), graph.preprocessing
    assert own is not None

    def predict(inputs: Any) -> Any:
        parts = (own.checked(part, graph.input_shape, "the model") for part in chunks(inputs))
        outputs = [packed.outputs(own.as_stored(part)) for part in parts]
        return task.read(np.concatenate(outputs).astype(float))

    return predict
