"""Finding a model's batch norms, and measuring their running statistics again."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def running_norms(model: nn.Module) -> dict[str, _BatchNorm]:
    named = model.named_modules()
    return {name: m for name, m in named if isinstance(m, _BatchNorm) and m.track_running_stats}


def fixed_norms(norms: Mapping[str, _BatchNorm]) -> list[str]:
    """Name the norms that a training model keeps in eval mode, as fine-tuning often does."""
    return [name for name, norm in norms.items() if not norm.training]


@torch.no_grad()
def refresh_statistics(model: nn.Module, batches: Iterable[Tensor], fixed: Collection[str]) -> None:
    """Measure the running statistics of all norms but the `fixed` ones again, on these batches.

    Unlike torch's `update_bn`, it puts the norms' settings back on any exit.
    """
    if not (norms := [norm for name, norm in running_norms(model).items() if name not in fixed]):
        return
    with ExitStack() as stack:
        for norm in norms:
            for setting in ("training", "momentum"):
                stack.callback(setattr, norm, setting, getattr(norm, setting))
            norm.training, norm.momentum = True, None
            norm.reset_running_stats()
        for batch in batches:
            model(batch)
