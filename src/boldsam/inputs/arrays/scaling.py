"""The preprocessing that standardises floats, channel by channel."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from boldsam.examples.labelled import BaseData, Examples
from boldsam.inputs.arrays.fixed import SATURATED, FixedScales, exponent_for, inner_reach
from boldsam.inputs.arrays.floats import Floats
from boldsam.inputs.arrays.readings import are_limits, sampled, scale_of, scale_table, standardized
from boldsam.inputs.preprocessing import Shape, are_columns, has_scales, moments_flaw


class Standardized(Floats):
    """The base of the preprocessings that standardise each channel along `channel_axis`."""

    mean: list[float]
    std: list[float]
    limits: list[list[int]] | None

    scales: ClassVar[tuple[str, ...]] = "mean", "std", "limits"

    @cached_property
    def table(self) -> np.ndarray:
        return scale_table(self.mean, self.std, self.limits)

    def __call__(self, inputs: Any) -> np.ndarray:
        return standardized(np.asarray(inputs), self.table, self.channel_axis)

    @cached_property
    def fixed_scales(self) -> FixedScales | None:
        """Its scales in whole numbers. Without `limits` the range is unknown, so there are none."""
        if self.limits is None:
            return None
        reach = inner_reach(self.limits, SATURATED)
        return FixedScales.of(self.table[:, :2], self.limits, reach, exponent_for(reach))

    @property
    def exponent(self) -> int | None:
        return self.fixed_scales.exponent if self.fixed_scales else None

    def whole(self, inputs: Any) -> np.ndarray:
        assert self.fixed_scales
        return self.fixed_scales(inputs, self.channel_axis)

    def fixed_bits(self) -> np.ndarray:
        assert self.fixed_scales
        return self.fixed_scales.bits

    def write_scaled(self, stage: Any, channel: str) -> None:
        """Make a C stage standardise each raw input. `channel` is the C for its channel."""
        at, count = f"{stage.flat_index} + c", math.prod(stage.job.shape)
        if stage.is_integer:
            assert self.fixed_scales
            row = f"{self.fixed_scales.in_c(stage, count)} + 7 * ({channel})"
            stage.value = f"bs_standard_at(input, {at}, BS_ARE_FLOATS, {row})"
            return
        stage.value = f"bs_scaled(input[{at}], {c_scales(stage, self.table)} + 7 * ({channel}))"
        stage.spend(count, plain=10, compare=4, add=2, divide=1)


@dataclass(frozen=True)
class Scaling(Standardized):
    """Standardises floats as (x − mean)/std along axis 1: a table's columns, or channels.

    `limits` keep a wild reading from drowning the others, as `readings.standardized` says.
    """

    mean: list[float]
    std: list[float]
    columns: list[str] | None
    limits: list[list[int]] | None = None

    def fits(self, shape: Shape) -> bool:
        return has_scales(self, shape[0])

    def flaw(self, shape: Shape) -> str | None:
        is_valid = are_limits(self.limits, shape[0]) and are_columns(self.columns, shape)
        problem = f"columns must name each input of shape {list(shape)} once"
        problem += ", and limits rise through 0"
        return moments_flaw(self, shape[0]) or (None if is_valid else problem)

    def feature_names(self, shape: Shape) -> list[str]:
        return np.repeat(self.channel_names(shape[0]), math.prod(shape[1:])).tolist()

    def may_drift(self, features: int) -> np.ndarray:
        return np.full(features, features == len(self.mean))

    def write_c(self, stage: Any) -> None:
        each = math.prod(stage.job.shape) // len(self.mean)
        self.write_scaled(stage, f"({stage.flat_index} + c) / {each}")


def c_scales(stage: Any, table: np.ndarray) -> str:
    """Store a `scale_table` for `bs_scaled`. A mean may be huge, so it has two parts."""
    rests = table[:, 0] - table[:, 0].astype("f")
    return stage.array("scales", np.insert(table, 1, rests, axis=1).astype("f"))


def scales_of(data: BaseData, train: Examples, axis: int) -> dict[str, Any]:
    """Learn the `mean`, `std` and `limits` of the channels along `axis`."""
    if not data.standardize:
        return {"mean": [0.0] * train.inputs.shape[axis], "std": [1.0] * train.inputs.shape[axis]}
    inputs, classes = sampled(train.inputs, train.labels)
    found = [scale_of(own.reshape(len(own), -1), classes) for own in np.moveaxis(inputs, axis, 0)]
    return dict(zip(("mean", "std", "limits"), map(list, zip(*found, strict=True)), strict=True))
