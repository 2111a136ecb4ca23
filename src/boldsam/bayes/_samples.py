"""Take compact copies of a model's weights, and put one into the model for a while."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldsam.nn.checkpoint import stored_weights
from boldsam.nn.tensors import Bits

# A `state_dict` on the CPU, with each Boolean weight as {"packed": uint8}, one bit a weight.
Sample = dict[str, Any]


def sample_of(model: nn.Module) -> Sample:
    def kept(value: Any) -> Any:
        if isinstance(value, Bits):
            packed = np.packbits((value.values > 0).cpu().numpy().ravel(), bitorder="little")
            return {"packed": torch.from_numpy(packed)}
        if isinstance(value, Tensor):
            return value.detach().to("cpu", copy=True)
        return copy.deepcopy(value)

    return {name: kept(value) for name, value in stored_weights(model).items()}


def put_sample(model: nn.Module, sample: Sample) -> None:
    state = dict(sample)
    for name, own in stored_weights(model).items():
        if isinstance(own, Bits):
            packed, like = sample[name]["packed"].cpu().numpy(), own.values
            bits = np.unpackbits(packed, count=like.numel(), bitorder="little")
            state[name] = torch.from_numpy(bits).view(like.shape).float() * 2 - 1
    model.load_state_dict(state)
    torch.clear_autocast_cache()


@contextmanager
def holding_sample(model: nn.Module, sample: Sample) -> Iterator[None]:
    original = sample_of(model)
    try:
        put_sample(model, sample)
        yield
    finally:
        put_sample(model, original)
