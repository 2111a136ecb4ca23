"""The product of signs whose backward pass rounds the gradient to bytes, and sums in integers."""

import math
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boldsam._core.levels import top_level
from boldsam.backends.modes import stage_runner
from boldsam.errors import TrainingError
from boldsam.kernels.convolution import Window, pixels_read
from boldsam.kernels.fused import rounding, signs, tables
from boldsam.kernels.fused.signs import BAND, Sizes
from boldsam.kernels.fused.stage import LANES, Runner, Stage
from boldsam.kernels.fused.tile import ROWS, block_of

# A dense layer with many rows takes them so many at a time, as the pixels of one example.
_FOLDED_ROWS, _MANY_ROWS = 16, 1024
_CPU = torch.device("cpu")


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Allocate an array for a stage to write. All come from here, so that a test can guard them."""
    return torch.empty(shape, dtype=dtype, device=_CPU)


def refuse_second_derivative() -> None:
    if torch.is_grad_enabled():
        raise TrainingError(
            "a rounded gradient has no second derivative: for create_graph=True, run the forward "
            "pass outside rounded_gradients"
        )


class Bits(NamedTuple):
    """The packed signs of the input, the mask |x| <= 1 and the weights, kept for backward."""

    signs: Tensor
    passes: Tensor
    weights: Tensor
    lows: Tensor | None = None  # The second bit of each input, if it has one.


class SignConvolution:
    """Runs the stages of one binary convolution, for one shape of input.

    Its tensors are contiguous, with their channels last. Its counts are whole: an input of two
    `bits` counts as ±1 or ±3, which is `top` times its level.
    """

    def __init__(self, window: Window, shape: tuple[int, ...], filters: int, bits: int) -> None:
        self._planes, self.top = bits, top_level(bits)
        self.examples, height, width, channels = shape
        self.image = window.positions(0, height), window.positions(1, width)
        self.sizes = Sizes(channels, filters, math.prod(window.size))
        self.inputs, self.pixels = height * width, math.prod(self.image)
        self._octets = -(-self.examples // ROWS)
        self._input_bands, self._bands = (
            self._octets * -(-size // BAND) for size in (self.inputs, self.pixels)
        )
        self._window, self._shape = window, shape

    def fits(self) -> bool:
        """Tell whether the stages serve these sizes, and no integer sum can overflow."""
        channels, filters, taps = self.sizes
        terms = max(self.examples * self.pixels * self.top, filters * taps)
        is_whole = channels % LANES == filters % LANES == 0
        return is_whole and min(*self._shape, *self.image) > 0 and terms <= rounding.MAX_TERMS

    @cached_property
    def _reads(self) -> Tensor:
        return torch.from_numpy(pixels_read(self._window, *self._shape[1:3]).astype("int32"))

    @cached_property
    def _pairs(self) -> list[Tensor]:
        return list(map(torch.from_numpy, signs.pair_tables(self._reads.numpy(), self.inputs)))

    def forward(
        self, run: Runner, x: Tensor, thresholds: Tensor | None, weight: Tensor, dtype: torch.dtype
    ) -> tuple[Tensor, Bits]:
        """Return the counts as `dtype`, float32 or int16, and the bits for backward."""
        sizes, examples = self.sizes, self.examples
        blocks, words = sizes.filters // block_of(sizes.filters), sizes.words
        size = self._octets * self.inputs * words * ROWS
        lengths = size, size, sizes.filters * sizes.taps * words, *[size] * (self._planes - 1)
        bits = Bits(*(empty(length, dtype=torch.int32) for length in lengths))
        counts = empty(examples, *self.image, sizes.filters, dtype=dtype)
        packing = x, thresholds, bits.signs, bits.lows, bits.passes, examples, self.inputs
        kind: dict[str, Any] = {"channels": sizes.channels, "shifted": thresholds is not None}
        run(signs.pack_input, self._input_bands, *packing, **kind, planes=self._planes)
        run(signs.pack_weights, blocks, weight.contiguous(), bits.weights, sizes=sizes)
        counting = bits.signs, bits.lows, bits.weights, self._pairs[0], counts, examples
        kind = {"sizes": sizes, "narrow": dtype == torch.int16, "planes": self._planes}
        run(signs.count, self._bands * blocks, *counting, self.pixels, self.inputs, **kind)
        return counts, bits

    def rounded(self, run: Runner, grad: Tensor, peaks: Tensor, *norm: Tensor) -> "Rounded":
        """Round the counts' gradient to bytes.

        If `grad` is the gradient after a batch norm, `norm` gives that norm's counts and terms.
        """
        examples, filters = self.examples, self.sizes.filters
        size = self._octets * ROWS * self.pixels * filters
        by_example, by_filter = (empty(size, dtype=torch.uint8) for _ in range(2))
        steps = empty(filters + examples)
        run(rounding.find_steps, 1, peaks, steps, examples, filters=filters)
        arrays = grad, *(norm or (None, None)), steps, by_example, by_filter
        arguments = *arrays, examples, self.pixels, int(torch.randint(2**32, (), device="cpu"))
        run(rounding.round_gradient, self._bands, *arguments, filters=filters, normed=bool(norm))
        return Rounded(by_example, by_filter, steps)

    def _expanded(
        self, run: Runner, bits: Tensor, lows: Tensor | None, places: int, items: int, group: int
    ) -> tuple[Tensor, Tensor]:
        channels = self.sizes.channels
        expanded = empty(places * items * channels, dtype=torch.int8)
        sums = empty(places * channels, dtype=torch.int32)
        arguments = bits, lows, expanded, sums, places, items // 4
        planes = 1 if lows is None else 2
        run(signs.expand, places, *arguments, channels=channels, group=group, planes=planes)
        return expanded, sums

    def _looks_up(self, run: Runner) -> bool:
        """Tell whether the backward products are quicker by tables. Their sums are the same."""
        suits = self.sizes.taps > 1 and self.sizes.filters % tables.GROUP == 0 and self._octets > 1
        return run.target.has_tables and suits

    def _indices(self, run: Runner, bits: Tensor, places: int, items: int, group: int) -> Tensor:
        channels = self.sizes.channels
        indices = empty(places * items // 4 * channels, dtype=torch.uint8)
        run(tables.index, places, bits, indices, places, items // 4, channels=channels, group=group)
        return indices

    def to_input(
        self, run: Runner, grad: "Rounded", bits: Bits, out: Tensor, added: Tensor | None = None
    ) -> Tensor:
        """Write the input's gradient plus `added` to `out`. Return its partial sums by channel."""
        channels, filters, taps = self.sizes
        layout, looks_up = (taps, filters, block_of(filters)), self._looks_up(run)
        if looks_up:
            weights = self._indices(run, bits.weights, *layout), self._reads
            bands = -(-self.examples // tables.GROUP) * -(-self.inputs // BAND)
        else:
            weights, bands = self._expanded(run, bits.weights, None, *layout), self._input_bands
        sums = empty(self._input_bands, channels)
        arrays = grad.by_example, grad.steps, *weights, bits.passes, self._pairs[1], added, out
        arguments = *arrays, sums, self.examples, self.pixels, self.inputs
        items = bands * (channels // block_of(channels))
        stage: Stage = tables.to_input if looks_up else signs.to_input
        run(stage, items, *arguments, sizes=self.sizes, adds=added is not None, top=self.top)
        return sums

    def to_weight(self, run: Runner, grad: "Rounded", bits: Bits) -> Tensor:
        (channels, filters, _), padded = self.sizes, self._octets * ROWS
        out, layout = empty(filters, channels, *self._window.size), (self.inputs, padded, ROWS)
        blocks, counts = channels // block_of(channels), (padded // 4, self.pixels, self.inputs)
        if self._looks_up(run):
            high = self._indices(run, bits.signs, *layout)
            low = None if bits.lows is None else self._indices(run, bits.lows, *layout)
            arguments = grad.by_filter, grad.steps, high, low, self._reads, out, *counts
            items = filters // tables.GROUP * blocks
            run(tables.to_weights, items, *arguments, sizes=self.sizes, planes=self._planes)
        else:
            inputs = self._expanded(run, bits.signs, bits.lows, *layout)
            arguments = grad.by_filter, grad.steps, *inputs, self._pairs[2], out, *counts
            items = filters // ROWS * blocks
            run(signs.to_weights, items, *arguments, sizes=self.sizes, top=self.top)
        return out


class Rounded(NamedTuple):
    """A gradient as bytes, once in each example's steps and once in each filter's."""

    by_example: Tensor
    by_filter: Tensor
    steps: Tensor


sign_convolution = lru_cache(maxsize=256)(SignConvolution)


class _RoundedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, layer: SignConvolution) -> Tensor:
        ctx.run, ctx.layer = stage_runner(), layer
        ctx.shapes = x.shape, weight.shape
        with ctx.run as run:
            counts, bits = layer.forward(run, x, None, weight, torch.float32)
        ctx.save_for_backward(*bits)
        # Detached, since autograd forbids changing in place a view that was made in here.
        return counts.view(len(x), -1).detach() if x.dim() == 2 else counts

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        refuse_second_derivative()
        layer, bits, grad = ctx.layer, Bits(*ctx.saved_tensors), grad.contiguous()
        filters, to_input, to_weight = layer.sizes.filters, None, None
        peaks = empty(layer.examples, filters)
        with ctx.run as run:
            run(rounding.find_peaks, layer.examples, grad, peaks, layer.pixels, filters=filters)
            rounded = layer.rounded(run, grad, peaks)
            if ctx.needs_input_grad[0]:
                layer.to_input(run, rounded, bits, to_input := empty(*ctx.shapes[0]))
            if ctx.needs_input_grad[1]:
                to_weight = layer.to_weight(run, rounded, bits).view(ctx.shapes[1])
        return to_input, to_weight, None


def rounded_product(x: Tensor, weight: Tensor, bits: int, *geometry: Any) -> Tensor | None:
    """Multiply x, at one or two `bits`, by ±1 weights, with a backward pass that rounds to bytes.

    x is contiguous, of [rows, features] or [batch, height, width, channels]. `geometry` is the
    stride, padding and dilation. Returns None if the stages cannot serve these sizes.
    """
    shape = tuple(x.shape)
    if x.dim() == 2:
        folded = math.gcd(len(x), _FOLDED_ROWS) if len(x) >= _MANY_ROWS else 1
        shape = (len(x) // folded, 1, folded, x.shape[1])
    size: Any = tuple(weight.shape[2:]) or (1, 1)
    layer = sign_convolution(Window(size, *geometry), shape, len(weight), bits)
    if shape[3] != weight.shape[1] or not layer.fits():
        return None
    counts = _RoundedProduct.apply(x, weight, layer)
    return counts if bits == 1 else counts * (1 / layer.top)
