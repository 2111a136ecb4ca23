"""The model that scores an input by its distance from the nearest of some normal centres."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from boldsam._core.user_code import reported_as
from boldsam.examples.rows import chunks
from boldsam.metrics import Prediction
from boldsam.nn.checkpoint import restore_weights
from boldsam.nn.outputs import as_logits, outputs_of
from boldsam.tasks import task_for
from boldsam.tasks.alarm import Alarm

_FARTHEST = 1e6  # Deviations. An input is clipped there, so that the squares stay finite.
_STEEP = 32
_MOST_INPUTS = 32  # So few inputs join a classifier's features, which may have lost some of them.


class Size(NamedTuple):
    """The sizes of a `Distance`. With a `rank` of `features`, its whitening is a full matrix."""

    features: int
    rank: int
    centres: int
    decoys: int = 0


class Scale(nn.Module):
    """Multiplies each feature by a factor of its own, and adds a shift if it has one."""

    def __init__(self, features: int, has_shift: bool = False) -> None:
        super().__init__()
        self.factor = nn.Parameter(torch.ones(features))
        self.shift = nn.Parameter(torch.zeros(features)) if has_shift else None

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor if self.shift is None else x * self.factor + self.shift


def _linear(inputs: int, outputs: int, bias: bool = False) -> nn.Linear:
    return nn.utils.skip_init(nn.Linear, inputs, outputs, bias)


def _scaled_linear(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_linear(inputs, outputs), Scale(outputs))


class Distance(nn.Module):
    """Standardises and whitens its inputs to z, and gives `unit` × the least |z − centre|².

    The whitening keeps each input on its own axis, so the terms of that sum tell the causes. Below
    full rank it corrects only the main directions. Weights and centres are whole numbers of 8
    bits, so an export has nothing left to round.

    Decoys are centres of inputs that are known to be wrong, such as noise. The score rises steeply
    where one of them is nearer than every normal centre.
    """

    ones: Tensor

    def __init__(self, size: Size) -> None:
        super().__init__()
        (features, rank, centres, decoys), self.size = size, size
        self.standardize = Scale(features, has_shift=True)
        self.whiten = nn.Sequential()
        for inputs, outputs in [(features, rank), (rank, features)][: 1 + (rank < features)]:
            self.whiten.extend(_scaled_linear(inputs, outputs) if rank else [])
        self.gain = Scale(1)
        self.centres = _linear(features, centres, bias=True)
        self.decoys = _linear(features, decoys, bias=True) if decoys else None
        self.unit = Scale(1)
        self.register_buffer("ones", torch.ones(1, features), persistent=False)

    @classmethod
    def of(cls, weights: Mapping[str, Any]) -> Self:
        """Build the model that these stored weights are of."""
        with reported_as("the stored centres are damaged"):
            centres, features = weights["centres.weight"].shape
            rank, decoys = (len(weights.get(f"{key}.weight", ())) for key in ("whiten.0", "decoys"))
            own = cls(Size(features, rank, centres, decoys))
        restore_weights(own, dict(weights))
        return own.eval()

    def whitened(self, x: Tensor) -> Tensor:
        """Return z, in half steps of the centres' whole numbers."""
        x = self.standardize(x.flatten(1)).clamp(-_FARTHEST, _FARTHEST)
        is_correction = 0 < self.size.rank < self.size.features
        return self.gain(x + self.whiten(x) if is_correction else self.whiten(x))

    def forward(self, x: Tensor) -> Tensor:
        # |z/2 − c|² is |z|²/4 − (z·c − |c|²), and the bias holds −|c|².
        z = self.whitened(x)
        squares = nn.functional.linear(z * z, self.ones) / 4
        nearest = self.centres(z).amax(1, keepdim=True)
        score = (squares - nearest).clamp(min=0)
        if self.decoys is not None:
            score = score + _STEEP * (self.decoys(z).amax(1, keepdim=True) - nearest).clamp(min=0)
        return self.unit(score)


class Doubting(nn.Module):
    """Runs a classifier, and gives its outputs followed by a score of how unknown the input is.

    The score is the `Distance` of the last layer's inputs, less the largest output. The outputs
    tell near the classes, and the distance grows faster than they do far away.
    """

    def __init__(self, model: nn.Module, distance: Distance) -> None:
        super().__init__()
        self.model, self.unknown = model, distance

    def forward(self, x: Tensor) -> Tensor:
        outputs, features = with_features(self.model, x)
        distance = self.unknown(features[:, : self.unknown.size.features])
        return torch.cat([outputs, distance - outputs.amax(1, keepdim=True)], 1)


def doubted_prediction(
    model: Doubting, alarm: Alarm, inputs: Any, preprocess: Callable[[Any], Tensor], axis: int
) -> Prediction:
    """Return a classifier's prediction for stored examples, with those that it turns away."""
    computed = outputs_of(model, inputs, preprocess, lambda outputs: outputs)
    logits = as_logits(torch.from_numpy(computed[:, :-1])).numpy()
    is_far = np.concatenate([alarm.is_out_of_range(part, axis) for part in chunks(inputs)])
    return replace(
        task_for(None).read(logits), unknown=is_far | (computed[:, -1] > alarm.threshold)
    )


def with_features(model: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return a model's outputs, and its features: what its last dense layer takes."""
    found: list[Tensor] = []
    dense = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    hooks = [layer.register_forward_pre_hook(lambda _, y: found.append(y[0])) for layer in dense]
    try:
        outputs = model(x)
    finally:
        for hook in hooks:
            hook.remove()
    features = found[-1] if found and found[-1].dim() == 2 else outputs
    is_short_row = x.dim() == 2 and x.shape[1] <= _MOST_INPUTS
    return outputs, torch.cat([x, features], 1) if is_short_row else features
