"""`boldsam.convert`: a copy of a user's model, with binary layers."""

import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from torch import nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.utils import parametrize

from boldsam._core.checks import check_name
from boldsam.errors import InputError
from boldsam.nn.conversion._attention import can_split
from boldsam.nn.conversion._calibrate import calibrate
from boldsam.nn.conversion._report import ConversionReport
from boldsam.nn.conversion._survey import Survey, copy_of, read_in_code
from boldsam.nn.conversion.subclasses import has_own_forward, plain_form
from boldsam.nn.conversion.twins import (
    TWINS,
    Paths,
    paths_of,
    replaced,
    stock_kind,
    twins_of,
    with_split_attention,
)
from boldsam.nn.layers import BINARY
from boldsam.nn.weights import binary_weights

_NO_TWIN = (_ConvNd, nn.Embedding, nn.EmbeddingBag, nn.Bilinear, nn.RNNBase, nn.RNNCellBase)


def convert(
    model: nn.Module,
    keep: str | Iterable[str] = (),
    *,
    weights: str = "boolean",
    weights_only: bool = False,
    keep_ends: bool = True,
    example: Any = None,
    quiet: bool = False,
) -> nn.Module:
    """Return a copy of `model` whose `Linear`, `Conv1d` and `Conv2d` layers have binary weights.

    Each starts from the signs of its float weights, with a learned scale for each output channel
    and a learned threshold for each input channel. The copy needs training. Its
    `conversion_report` says what changed, what was left and why.

    If the model has binary layers already, those alone change kind, and its outputs stay the same.

    Args:
        model: It is not changed.
        keep: More modules to leave as they are, with all that is in them: names, or patterns such
            as `"*.downsample"`.
        weights: `"boolean"`, or `"latent"` for STE.
        weights_only: Leave the activations real.
        keep_ends: Leave the first and last layers. If not, the first still takes real input.
        example: A batch of real inputs: a tensor, a tuple of arguments or a mapping of them. Each
            threshold then starts at its channel's mean, and each output keeps its mean and spread.
        quiet: Do not print the report on stderr.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"convert takes an nn.Module, not a {type(model).__name__}")
    check_name("kind of weights", weights, ("boolean", "latent"))
    if any(nn.parameter.is_lazy(p) or p.is_meta for p in model.parameters()):
        raise InputError("the model has weights with no values yet: load it, or run it once")
    patterns = [keep] if isinstance(keep, str) else list(keep)
    if strays := [pattern for pattern in patterns if not isinstance(pattern, str)]:
        raise InputError(f"keep takes the names of modules, not a {type(strays[0]).__name__}")
    model, is_binary = copy_of(model), bool(binary_weights(model))
    if not is_binary:
        model = with_split_attention(model, _splittable(model, patterns))
    _check_patterns(model, patterns)
    paths = _layers_of(model)
    weighted = [layer for layer in paths if hasattr(layer, "weight")]
    found = Survey(model, weighted, None if is_binary else example)
    chosen = {}
    if keep_ends and found.order and not is_binary:
        chosen = {found.order[-1]: "the last layer", found.order[0]: "the first layer"}
    chosen |= dict.fromkeys(_matching(model, patterns), "named in keep")
    reasons = {m: chosen.get(m) or _reason_to_keep(m, found, is_binary) for m in paths}
    kept = {layer: reason for layer, reason in reasons.items() if reason}
    kept |= _tied_to_the_rest(model, paths, kept)
    if len(kept) == len(paths):
        raise InputError(_nothing_to_convert(paths, kept))

    binarize = {
        layer: not weights_only
        and bool(layer.binarize_input if is_binary else layer not in found.order[:1])
        for layer in paths
        if layer not in kept
    }
    if example is None and not is_binary:
        _warn_of_positive_inputs(model, binarize)
        for kind in found.unreadable:
            problem = f"{kind} has no source to show whether it reads a layer's weight"
            warnings.warn(f"{problem}: pass example=, or name that layer in keep", stacklevel=2)
    model = replaced(model, twins := twins_of(binarize, weights))
    if found.outputs:
        targets = {twins[m]: own for m, own in found.outputs.items() if m in twins}
        calibrate(model, targets, example)
    report = _report(model, paths, twins, kept)
    setattr(model, "conversion_report", report)  # noqa: B010
    if not quiet:
        print(report, file=sys.stderr)
    return model


def _layers_of(model: nn.Module) -> Paths:
    """Find every module that multiplies by a matrix of its own, with its names."""
    return {
        module: paths
        for module, paths in paths_of(model).items()
        if isinstance(module, (*TWINS, *_NO_TWIN, nn.MultiheadAttention))
        or getattr(module._parameters.get("weight"), "ndim", 0) == 2
    }


def _matching(model: nn.Module, patterns: list[str]) -> set[nn.Module]:
    named = model.named_modules(remove_duplicate=False)
    found = (module for path, module in named if any(fnmatchcase(path, p) for p in patterns))
    return {inner for module in found for inner in module.modules()}


def _check_patterns(model: nn.Module, patterns: list[str]) -> None:
    for pattern in patterns:
        if not _matching(model, [pattern]):
            close = get_close_matches(pattern, dict(model.named_modules()), n=1)
            hint = f"did you mean {close[0]!r}?" if close else "see model.named_modules()"
            raise InputError(f"keep names {pattern!r}, which is no module of the model: {hint}")


def _splittable(model: nn.Module, patterns: list[str]) -> list[nn.Module]:
    """Find the attention modules whose projections can become layers, with no other effect."""
    barred = set(read_in_code(model, "in_proj_weight", set())) | _matching(model, patterns)
    users = Counter(p for module in model.modules() for p in module.parameters(recurse=False))
    return [
        module
        for module in model.modules()
        if can_split(module)
        and module not in barred
        and all(users[parameter] == 1 for parameter in module.parameters(recurse=False))
    ]


def _warn_of_positive_inputs(model: nn.Module, binarize: dict[nn.Module, bool]) -> None:
    """Warn if a layer takes signs right after pooling or a sigmoid, in the order of definition.

    A threshold just above 0 suits a ReLU, but not a mean of many.
    """
    is_positive = False
    for name, module in model.named_modules():
        if is_positive and binarize.get(module):
            warnings.warn(
                f"{name} follows pooling or a sigmoid, so all of its input's signs may be +1: pass "
                "example=, which sets its thresholds",
                stacklevel=3,
            )
            return
        if re.search("Pool|Sigmoid|Softplus", type(module).__name__, re.IGNORECASE):
            is_positive = not any(module.children())
        elif any(True for _ in module.parameters(recurse=False)):
            is_positive = False


def _reason_to_keep(layer: nn.Module, found: Survey, is_binary: bool) -> str | None:
    """Say why a layer cannot be converted, or return None if it can."""
    kind = stock_kind(layer)
    if is_binary:
        if not isinstance(layer, BINARY):
            return "a real layer of a binary model"
        return None if type(layer) in TWINS[kind].values() else "a subclass of a binary layer"
    if isinstance(layer, nn.MultiheadAttention):
        return "attention with hooks, extra keys, its own forward, or weights that others use"
    if kind is None:
        return f"a kind with no binary twin ({type(layer).__name__})"
    if layer in found.read_outside:
        return "a layer whose weight another module reads directly"
    if parametrize.is_parametrized(layer) or layer._forward_hooks or layer._forward_pre_hooks:
        return "a layer with a hook or a parametrisation"
    is_subclass = has_own_forward(layer, kind)
    plain = plain_form(layer) if is_subclass else None
    if layer.state_dict().keys() - {"weight", "bias"} and not (plain and plain.is_standardised):
        return "a layer with further parameters or buffers"
    if is_subclass and not plain:
        return f"a subclass with its own forward ({type(layer).__name__})"
    if plain and plain.is_standardised and not plain.weight.any():
        return "a layer whose gain is 0, which no learned scale could leave"
    return None


def _tied_to_the_rest(
    model: nn.Module, paths: Paths, kept: dict[nn.Module, str]
) -> dict[nn.Module, str]:
    """Find the layers that must stay real because they share a weight with one that does."""
    real = {
        id(parameter): name or "the model"
        for name, module in model.named_modules()
        if module in kept or module not in paths
        for parameter in module.parameters(recurse=False)
    }
    return {
        layer: f"tied to {real[id(layer.weight)]}"
        for layer in paths
        if layer not in kept and id(layer.weight) in real
    }


def _nothing_to_convert(paths: Paths, kept: dict[nn.Module, str]) -> str:
    if not paths:
        return "the model has no Linear, Conv1d or Conv2d layer to convert"
    reasons = "; ".join(f"{paths[m][0] or 'it'} is {why}" for m, why in list(kept.items())[:4])
    return f"no layer is left to convert ({reasons}): add a layer, or pass keep_ends=False"


def _report(
    model: nn.Module, paths: Paths, twins: dict[Any, Any], kept: dict[nn.Module, str]
) -> ConversionReport:
    bits = sum(weight.numel() for weight in binary_weights(model).values())
    real = sum(parameter.numel() for parameter in model.parameters()) - bits
    converted = {
        paths[layer][0]: type(twin).__name__ + " on real input" * (not twin.binarize_input)
        for layer, twin in twins.items()
    }
    left = {own[0]: kept[layer] for layer, own in paths.items() if layer in kept}
    return ConversionReport(converted, left, bits, real)
