"""Reading a classifier's outputs, which need not be one tensor of logits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from boldsam.errors import InputError

BATCH = 256


@contextmanager
def full_precision() -> Iterator[None]:
    """Inside this block, float32 products use no TF32 or bfloat16, which could change a sign."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    products = cudnn.conv, cudnn.rnn, backends.cuda.matmul, mkldnn.matmul, mkldnn.conv
    with ExitStack() as stack:
        for product in products:
            stack.callback(setattr, product, "fp32_precision", product.fp32_precision)
        # torch's two older switches must agree with those. It refuses to read one that does not.
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
        allowed_tf32 = True
        with suppress(RuntimeError):
            allowed_tf32 = cudnn.allow_tf32
        stack.callback(setattr, cudnn, "allow_tf32", allowed_tf32)
        cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for product in products:
            product.fp32_precision = "ieee"
        yield


def are_probabilities(outputs: Tensor) -> Tensor:
    """Tell whether outputs look like a softmax's. It gives a tensor, so a GPU need not wait."""
    values, rounding = outputs.detach().float(), max(1e-5, 2 * torch.finfo(outputs.dtype).eps)
    return (values >= 0).all() & ((values.sum(dim=1) - 1).abs() < rounding).all()


def as_logits(outputs: Tensor) -> Tensor:
    """Return outputs as logits: take the logarithm of probabilities, and leave all else alone."""
    if outputs.shape[1:] == (1,):  # A measurement, which may well be 1.
        return outputs
    chosen = are_probabilities(outputs)
    positive = outputs.where(chosen, 1).clamp(min=torch.finfo(outputs.dtype).tiny)
    return positive.log().where(chosen, outputs)


def heads_of(outputs: Any, shape: Sequence[int]) -> list[Tensor]:
    """Pick the main output, and then any auxiliary ones, from all that a model gives in training.

    They are those of the `shape` that one example's output has in eval mode.
    """
    tensors = (leaf for leaf in tree_leaves(outputs) if isinstance(leaf, Tensor))
    if heads := [x for x in tensors if x is outputs or x.shape[1:] == tuple(shape)]:
        return heads
    raise InputError(f"in training the model must give outputs of shape {list(shape)} too")


@torch.no_grad()
@full_precision()
def outputs_of(
    model: nn.Module,
    inputs: Any,
    preprocess: Callable[[Any], Tensor],
    read: Callable[[Tensor], Tensor] = as_logits,
) -> np.ndarray:
    """Run a model over inputs in batches, and return float64 outputs. It is left in eval mode."""
    model.eval()
    like = next(model.parameters())
    batches = (preprocess(inputs[at : at + BATCH]) for at in range(0, len(inputs), BATCH))
    return read(torch.cat([model(x.to(like)).cpu() for x in batches])).double().numpy()
