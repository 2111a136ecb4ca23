"""Compute a model's outputs when every example meets its own random bit faults."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldsam._core.checks import real, whole
from boldsam._core.user_code import one_line
from boldsam.backends.signs import hard_levels, hard_sign
from boldsam.errors import InputError
from boldsam.kernels.faults import add_corrections
from boldsam.landscape._reads import CannotCorrect, only_through
from boldsam.landscape.surface import bit_count, required_weights, undisturbed
from boldsam.nn import flipped
from boldsam.nn.layers import BooleanLayer, LatentLayer
from boldsam.nn.per_channel import along

Preprocess = Callable[[Any], Tensor]

_BATCH = 256
_FLIPS_A_BATCH = 1 << 20
_TRIAL_EXAMPLES, _TRIAL_RATE = 7, 0.05
_SLOW = (
    "this model cannot give each example of a batch its own faults, so it runs one example at a "
    "time, which is slow"
)


def draw_faults(n: int, rate: float, seed: Sequence[int]) -> np.ndarray:
    """Draw which of n bits flip, each with chance `rate`, and return their ascending positions.

    Stored certificates repeat these draws, so they must never change. NumPy may alter its other
    distributions, so they take uniform numbers alone.
    """
    if rate in (0, 1):
        return np.arange(n if rate else 0)
    generator, ends = np.random.Generator(np.random.PCG64(seed)), np.zeros(1)
    while ends[-1] < n:
        uniform = generator.random(int(n * rate + 4 * math.sqrt(n * rate)) + 2)
        with np.errstate(over="ignore"):
            gaps = np.floor(np.log(1 - uniform) / math.log1p(-rate)) + 1
            ends = np.concatenate([ends, ends[-1] + gaps.cumsum()])
    return ends[1 : ends.searchsorted(n, "right")].astype(np.int64) - 1


def _corrected(
    faults: Sequence[np.ndarray], layer: Any, arguments: Any, options: Any, output: Tensor
) -> Tensor:
    """A forward hook that corrects a binary layer's output for each example's flipped weights.

    `faults` holds each example's positions within this layer's weight.
    """
    x = arguments[0] if arguments else options["input"]
    x = hard_levels(layer._before(x), layer.activation_bits) if layer.binarize_input else x
    signs = hard_sign(layer.weight)
    if layer.gain is not None:
        signs = signs * along(layer.gain.scale(), signs, 0)
    is_conv = signs.dim() > 2
    if x.dim() < signs.dim() or len(x) % len(faults) or (is_conv and len(x) > len(faults)):
        raise CannotCorrect
    if is_conv:
        mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
        x, out = F.pad(x, layer._reversed_padding_repeated_twice, mode), output
        if signs.dim() == 3:
            x, out, signs = (t.unsqueeze(2) for t in (x, out, signs))
        geometry = (1, *layer.stride)[-2:], (1, *layer.dilation)[-2:]
    else:  # An example's rows become the pixels of a 1×1 convolution.
        x, out = (t.reshape(len(faults), 1, -1, t.shape[-1]).movedim(-1, 1) for t in (x, output))
        signs, geometry = signs[..., None, None], ((1, 1), (1, 1))
    dtype = torch.promote_types(output.dtype, torch.float32)
    arrays = [t.to("cpu", dtype).contiguous().numpy() for t in (out, x, signs)]
    examples = np.arange(len(faults)).repeat([len(own) for own in faults])
    add_corrections(*arrays, examples, np.concatenate(faults), *geometry)
    out = torch.from_numpy(arrays[0])
    return output.copy_((out if is_conv else out.movedim(1, -1)).reshape(output.shape))


def _together(model: nn.Module, x: Tensor, faults: Sequence[np.ndarray]) -> Tensor:
    """Return the model's outputs under each example's own faults, from one pass over the batch.

    Each layer's output is corrected for the few flips of each example.
    """
    weights = list(required_weights(model).values())
    edges = [0, *accumulate(weight.numel() for weight in weights)]
    if not any(map(len, faults)):
        return model(x)
    cut = [np.split(own, own.searchsorted(edges[1:-1])) for own in faults]
    parts = {id(w): [own[at] - edges[at] for own in cut] for at, w in enumerate(weights)}
    layers: list[Any] = [m for m in model.modules() if isinstance(m, BooleanLayer | LatentLayer)]
    hooks = [partial(_corrected, parts[id(layer.weight)]) for layer in layers]
    with only_through(layers), ExitStack() as stack:
        for layer, hook in zip(layers, hooks, strict=True):
            stack.enter_context(layer.register_forward_hook(hook, with_kwargs=True, prepend=True))
        return model(x)


def _one_by_one(model: nn.Module, x: Tensor, faults: Sequence[np.ndarray]) -> Tensor:
    outputs = []
    for example, bits in zip(x.split(1), faults, strict=True):
        with flipped(model, torch.from_numpy(bits)):
            outputs.append(model(example))
    if not all(isinstance(output, Tensor) and output.shape[:1] == (1,) for output in outputs):
        raise InputError("the model must return one tensor, with the batch first")
    return torch.cat(outputs)


def _can_go_together(model: nn.Module, x: Tensor, n: int) -> bool:
    """Test whether the one-pass method gives the same outputs as one example at a time.

    It does not if the model mixes examples, reorders its batch, or reads a layer's weight itself.
    """
    faults = [draw_faults(n, max(_TRIAL_RATE, min(0.5, 8 / n)), [at]) for at in range(len(x))]
    try:
        slow = _one_by_one(model, x, faults).cpu().double()
    except InputError:
        raise
    except (ValueError, RuntimeError) as error:
        reason = one_line(error)
        raise InputError(f"the model must be able to take one example alone: {reason}") from error
    try:
        fast = _together(model, x, faults)
    except CannotCorrect:
        return False
    if fast.shape != slow.shape:
        return False
    typical = float(slow.abs().nan_to_num().median())  # Not the largest: a logit may be masked.
    misses = ~fast.cpu().double().isclose(slow, 1e-4, 1e-3 * typical).reshape(len(x), -1).all(1)
    return int(misses.sum()) <= len(x) // 4  # Rounding can tip a sign.


def as_batch(model: nn.Module, inputs: Any, preprocess: Preprocess | None) -> Tensor:
    x = torch.as_tensor(preprocess(inputs) if preprocess else inputs)
    like = next(model.parameters())
    return x.to(like) if x.is_floating_point() else x.to(like.device)


def outputs_in_batches(
    model: nn.Module,
    inputs: Any,
    rate: float,
    seed: Sequence[int],
    preprocess: Preprocess | None,
    indices: np.ndarray,
) -> Iterator[Tensor]:
    """Yield the outputs for `inputs[indices]` in batches, with random faults for each example.

    The faults of the i-th follow from the seed and i alone. Use it inside `undisturbed`.
    """
    if isinstance(inputs, list | tuple):
        raise InputError("inputs must be one tensor or array, with the examples first: stack them")
    n = bit_count(model)
    trial = as_batch(model, inputs[np.arange(_TRIAL_EXAMPLES) % len(inputs)], preprocess)
    together, has_warned = _can_go_together(model, trial, n), False
    size = int(np.clip(_FLIPS_A_BATCH / (n * rate + 1), 1, _BATCH))
    for start in range(0, len(indices), size):
        rows = indices[start : start + size]
        faults = [draw_faults(n, rate, [*seed, start + at]) for at in range(len(rows))]
        x, outputs = as_batch(model, inputs[rows], preprocess), None
        if together:
            with suppress(CannotCorrect):  # In a branch that the trial did not take.
                outputs = _together(model, x, faults)
        if outputs is None:
            if not has_warned:
                warnings.warn(_SLOW, stacklevel=3)
            outputs, has_warned = _one_by_one(model, x, faults), True
        yield outputs.cpu()


def faulty_outputs(
    model: nn.Module,
    inputs: Tensor | np.ndarray,
    rate: float,
    *,
    seed: int = 0,
    preprocess: Preprocess | None = None,
) -> Tensor:
    """Return the outputs, on the CPU, when each binary weight flips with chance `rate`.

    The flips are drawn anew for each input.

    The results are those of `flipped` on one example at a time. They come faster, from one pass a
    batch and a sparse correction in each layer. `preprocess` turns some `inputs` into a batch.
    """
    rate, seed = real("rate", rate, 1), whole("seed", seed)
    required_weights(model)
    if not len(inputs):
        raise InputError("there are no inputs")
    with undisturbed(model), torch.no_grad():
        rows = np.arange(len(inputs))
        return torch.cat(list(outputs_in_batches(model, inputs, rate, [seed], preprocess, rows)))
