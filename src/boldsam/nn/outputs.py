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
    """No TF32 or bfloat16 inside float32 products: either would carry values across a sign."""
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
    """Whether a softmax made them, as a tensor, so that a GPU need not wait for it to be read."""
    values, rounding = outputs.detach().float(), max(1e-5, 2 * torch.finfo(outputs.dtype).eps)
    return (values >= 0).all() & ((values.sum(dim=1) - 1).abs() < rounding).all()


def as_logits(outputs: Tensor) -> Tensor:
    """The logarithm of probabilities. Logits, log-probabilities among them, stay as they are."""
    if outputs.shape[1:] == (1,):  # A measurement, which may well be 1.
        return outputs
    chosen = are_probabilities(outputs)
    positive = outputs.where(chosen, 1).clamp(min=torch.finfo(outputs.dtype).tiny)
    return positive.log().where(chosen, outputs)


def heads_of(outputs: Any, shape: Sequence[int]) -> list[Tensor]:
    """Of all that a model gives in training: the main output, and then any auxiliary ones.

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
    """In float64, a batch at a time. Leaves the model in eval mode."""
    model.eval()
    like = next(model.parameters())
    batches = (preprocess(inputs[at : at + BATCH]) for at in range(0, len(inputs), BATCH))
    return read(torch.cat([model(x.to(like)).cpu() for x in batches])).double().numpy()
