"""Scaling readings for a model that must notice a wild one, and so may not hide it."""

from typing import Any

import numpy as np

from boldsam.inputs.arrays.readings import sampled

_STILL = 1e-3  # A channel that never varied gets this share of its value as its deviation.


def plain_scales(values: np.ndarray) -> tuple[float, float]:
    """Return a centre and a deviation of few digits, which a few wild readings do not move."""
    if not len(values := values[~np.isnan(values)].astype(float)):
        return 0.0, 1.0
    centre, bulk = np.median(values), values.clip(*np.quantile(values, [0.005, 0.995]))
    spread = np.ptp(bulk) and bulk.std()
    spread = spread or (np.ptp(values) and values.std()) or _STILL * (abs(centre) or 1)
    spread = float(f"{max(spread, 1e-29):.3g}")
    return round(float(centre), 2 - int(np.floor(np.log10(spread)))), spread


def channels_of(inputs: Any, axis: int) -> np.ndarray:
    """Return the readings of as many examples as fit in memory, as [channels, readings]."""
    some = np.moveaxis(sampled(inputs, np.zeros(len(inputs), int))[0], axis, 0)
    return some.reshape(len(some), -1)


def unclipped_scales(inputs: Any, axis: int) -> dict[str, Any]:
    """Learn the `mean` and `std` of the channels along `axis`, with no limits."""
    means, spreads = zip(*map(plain_scales, channels_of(inputs, axis)), strict=True)
    return {"mean": list(means), "std": list(spreads)}


def ranges_of(inputs: Any, axis: int, words: Any, margin: float) -> list[list[float] | None]:
    """Return each channel's range, widened on each side by `margin` widths. `words` get None.

    A classifier's preprocessing clips a reading far outside, so its features cannot tell.
    """
    found: list[list[float] | None] = []
    for at, values in enumerate(channels_of(inputs, axis)):
        if at in words or not len(values := values[~np.isnan(values)].astype(float)):
            found.append(None)
            continue
        low, high = values.min(), values.max()
        width = margin * (high - low) or abs(high) or 1
        digits = 1 - int(np.floor(np.log10(width)))
        found.append(
            [round(float(np.clip(end, -3e38, 3e38)), digits) for end in (low - width, high + width)]
        )
    return found
