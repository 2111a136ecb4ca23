"""A model's outputs for stored examples."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

BATCH = 256


@contextmanager
def full_precision() -> Iterator[None]:
    """No TF32 or bfloat16 inside float32 products: either would carry values across a sign."""
    cudnn, mkldnn = torch.backends.cudnn, torch.backends.mkldnn
    products: Any = cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul, mkldnn.matmul, mkldnn.conv
    with ExitStack() as stack:
        for product in products:
            stack.callback(setattr, product, "fp32_precision", product.fp32_precision)
        # torch's two older switches must agree with those. It refuses to read one that does not.
        with suppress(RuntimeError):
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for product in products:
            product.fp32_precision = "ieee"
        yield


@torch.no_grad()
@full_precision()
def outputs_of(model: nn.Module, inputs: Any, preprocess: Callable[[Any], Tensor]) -> np.ndarray:
    """In float64, a batch at a time. Leaves the model in eval mode."""
    model.eval()
    like = next(model.parameters())
    batches = (preprocess(inputs[at : at + BATCH]) for at in range(0, len(inputs), BATCH))
    return torch.cat([model(x.to(like)).cpu() for x in batches]).double().numpy()
