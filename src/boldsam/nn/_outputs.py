"""A model's outputs for stored examples."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

BATCH = 256


@torch.no_grad()
def outputs_of(model: nn.Module, inputs: Any, preprocess: Callable[[Any], Tensor]) -> np.ndarray:
    """In float64, a batch at a time. Leaves the model in eval mode."""
    model.eval()
    like = next(model.parameters())
    batches = (preprocess(inputs[at : at + BATCH]) for at in range(0, len(inputs), BATCH))
    return torch.cat([model(x.to(like)).cpu() for x in batches]).double().numpy()
