"""Small integer graphs of every built-in family, with inputs for them."""

from functools import cache

import numpy as np
import torch

from boldsam.engine.plan.integer import made_integer
from boldsam.export.saving import graph_of
from boldsam.inputs.images.standardization import Standardization
from boldsam.inputs.sound.causal_mel import CausalMel
from boldsam.models.building import built_in
from boldsam.models.narrowing import keeps_bytes
from boldsam.recipe import Recipe

PHOTOS = Standardization([0.49, 0.48, 0.45], [0.25, 0.24, 0.26])
SOUND = CausalMel.of(16000, 16000)
FAMILIES = {
    "separable": ({"stages": "16x1,48x2,80x1"}, PHOTOS, (3, 28, 28)),
    "resnet-budget": ({"stages": "16x1,32x2"}, PHOTOS, (3, 18, 18)),
    "resnet-tiny": ({"width": 16}, PHOTOS, (3, 16, 16)),
    "vgg-small": ({"width": 16}, PHOTOS, (3, 16, 16)),
    "mlp": ({"width": 48}, PHOTOS, (3, 6, 6)),
    "causal": ({"stages": "16x1,32x2"}, SOUND, SOUND.shape),
}


def raw_inputs(preprocessing, shape, count, seed=0):
    size, draws = (count, *preprocessing.stored_shape(shape)), np.random.default_rng(seed)
    if preprocessing.takes_pixels:
        return draws.integers(256, size=size, dtype=np.uint8)
    return (draws.normal(size=size) * draws.uniform(10, 5000, (count, 1))).astype(np.int16)


def untrained(model, keys, preprocessing, shape, raw, outputs=5):
    """Return a model's float graph and its integer one. Its norms have seen `raw`."""
    torch.manual_seed(0)
    network = built_in(Recipe(model=model, **keys), outputs, shape, "boolean")
    x = preprocessing(raw)
    with torch.no_grad():
        for values in (own for own in network.parameters() if own.dim() == 1):
            values.add_(0.2 * torch.randn_like(values))
        for norm in (own for own in network.modules() if hasattr(own, "running_mean")):
            norm.momentum = 1.0
        network.train()(torch.tensor(x))
    floats = graph_of(network, shape, tuple("abcdefghijkl"[:outputs]), preprocessing)
    return floats, made_integer(floats, x, keeps_bytes(network))


@cache
def family(model):
    """Return a family's float graph, its integer graph, and the raw inputs of its ranges."""
    keys, preprocessing, shape = FAMILIES[model]
    raw = raw_inputs(preprocessing, shape, 16)
    return *untrained(model, keys, preprocessing, shape, raw), raw
