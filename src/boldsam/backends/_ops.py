"""The kernels as torch operators, which `torch.compile` can trace round.

Activations have their channels in the last dimension. Their bits are [..., groups, words].
`steps` holds a convolution's stride, padding and dilation, each for the rows and the columns.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boldsam.backends.modes import kernel_threads
from boldsam.kernels import gradients
from boldsam.kernels.convolution import Window, xnor_convolve
from boldsam.kernels.packing import expand_bits, keep_where, pack_filters, pack_rows, words_for

_INTEGER_OF_SIZE = {2: torch.int16, 4: torch.int32}


def _window(weight: Tensor, steps: Sequence[int]) -> Window:
    sides = (*(weight.shape[2:] or (1, 1)), *steps)
    return Window(*zip(sides[::2], sides[1::2], strict=True))


def _empty_counts(x: Tensor, weight: Tensor, window: Window) -> Tensor:
    positions = [window.positions(axis, size) for axis, size in enumerate(x.shape[1:-1])]
    return x.new_empty(x.shape[0], *positions, weight.shape[0])


def _patterns(values: Tensor) -> np.ndarray:
    """View floats as integers of the same size, so that a kernel can take any float type."""
    return values.detach().view(_INTEGER_OF_SIZE[values.element_size()]).numpy()


def _rows_of_words(bits: Tensor) -> np.ndarray:
    return bits.numpy().view(np.uint32).reshape(-1, bits.shape[-1])


@torch.library.custom_op("boldsam::xnor_product", mutates_args=(), device_types="cpu")
def xnor_product(
    x: Tensor, weight: Tensor, steps: Sequence[int], groups: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the counts, and the packed bits of sign(x), of |x| <= 1 and of the weights.

    Weights are packed on every call: a write through `.data` or NumPy leaves no trace to detect.
    """
    threads = kernel_threads()
    filters, channels = weight.shape[:2]
    window = _window(weight, steps)
    counts = _empty_counts(x, weight, window)
    signs, passes = pack_rows(x.detach().contiguous().numpy().reshape(-1, channels), threads)
    batch, image, positions = len(x), x.shape[1:-1] or (1, 1), counts.shape[1:-1] or (1, 1)
    packed = pack_filters(weight.detach().numpy().reshape(filters, channels, *window.size), threads)
    xnor_convolve(
        signs.reshape(batch, *image, groups, -1),
        packed,
        channels,
        window,
        counts.numpy().reshape(batch, *positions, filters),
        threads,
    )
    shape = (*x.shape[:-1], groups, -1)
    sign_bits, pass_bits = (
        torch.from_numpy(bits.view(np.int32).reshape(shape)) for bits in (signs, passes)
    )
    return counts, sign_bits, pass_bits, torch.from_numpy(packed.view(np.int32))


@xnor_product.register_fake
def _(
    x: Tensor, weight: Tensor, steps: Sequence[int], groups: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    bits = x.new_empty(*x.shape[:-1], groups, words_for(weight.shape[1]), dtype=torch.int32)
    counts = _empty_counts(x, weight, _window(weight, steps))
    packed = bits.new_empty(len(weight), math.prod(weight.shape[2:]), bits.shape[-1])
    return counts, bits, torch.empty_like(bits), packed


def _as_images(x: Tensor) -> np.ndarray:
    """View x as an array of images. A dense layer's rows become images of one pixel."""
    return x.detach().contiguous().numpy().reshape(len(x), *(x.shape[1:-1] or (1, 1)), -1)


@torch.library.custom_op("boldsam::input_gradient", mutates_args=(), device_types="cpu")
def input_gradient(
    grad: Tensor, packed: Tensor, weight: Tensor, shape: Sequence[int], steps: Sequence[int]
) -> Tensor:
    """Return the gradient of an input of this shape. `packed` holds the bits of `weight`."""
    out = grad.new_empty(shape)
    filters, window = packed.numpy().view(np.uint32), _window(weight, steps)
    gradients.input_gradient(_as_images(grad), filters, window, _as_images(out), kernel_threads())
    return out


@input_gradient.register_fake
def _(grad: Tensor, packed: Tensor, weight: Tensor, shape: Sequence[int], steps: Any) -> Tensor:
    return grad.new_empty(shape)


@torch.library.custom_op("boldsam::weight_gradient", mutates_args=(), device_types="cpu")
def weight_gradient(grad: Tensor, bits: Tensor, weight: Tensor, steps: Sequence[int]) -> Tensor:
    """Return the gradient of `weight`, from the packed signs of the input."""
    out = grad.new_empty(weight.shape)
    gradients.weight_gradient(
        _as_images(grad),
        _as_images(bits.squeeze(-2)).view(np.uint32),
        _window(weight, steps),
        out.numpy().reshape(*weight.shape[:2], -1),
        kernel_threads(),
    )
    return out


@weight_gradient.register_fake
def _(grad: Tensor, bits: Tensor, weight: Tensor, steps: Any) -> Tensor:
    return grad.new_empty(weight.shape)


def _empty_signs(bits: Tensor, channels: int, dtype: torch.dtype) -> Tensor:
    return bits.new_empty(*bits.shape[:-2], bits.shape[-2] * channels, dtype=dtype)


@torch.library.custom_op("boldsam::unpack_signs", mutates_args=(), device_types="cpu")
def unpack_signs(bits: Tensor, channels: int, dtype: torch.dtype) -> Tensor:
    """Unpack bits, with `channels` in each group, to ±1 of the given type."""
    signs = _empty_signs(bits, channels, dtype)
    plus, minus = _patterns(torch.tensor([1, -1], dtype=dtype)).tolist()
    out = _patterns(signs).reshape(-1, channels)
    expand_bits(_rows_of_words(bits), plus, minus, out, kernel_threads())
    return signs


unpack_signs.register_fake(_empty_signs)


@torch.library.custom_op("boldsam::keep_where_", mutates_args=("values",), device_types="cpu")
def keep_where_(values: Tensor, bits: Tensor) -> None:
    """Zero, in place, the values whose bit is clear."""
    words = _rows_of_words(bits)
    dense = values.contiguous()
    keep_where(words, _patterns(dense).reshape(len(words), -1), kernel_threads())
    if dense is not values:
        values.copy_(dense)
