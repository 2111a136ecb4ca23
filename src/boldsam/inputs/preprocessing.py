"""Every kind of preprocessing, and reading one back from a file."""

from collections.abc import Mapping
from typing import Any

from boldsam.inputs.images.standardization import (
    DeepStandardization,
    Range,
    Scaling,
    Standardization,
    WindowScaling,
)
from boldsam.inputs.sound.log_mel import LogMel
from boldsam.inputs.tables.encoding import Encoding

Preprocessing = Standardization | DeepStandardization | Scaling | WindowScaling | LogMel | Encoding

# A key that only this kind has, among those not listed before it.
_MARKS: dict[str, type[Preprocessing]] = {
    "rate": LogMel,
    "rules": Encoding,
    "hop": WindowScaling,
    "columns": Scaling,
    "pixel_range": DeepStandardization,
}


def preprocessing_from(stored: Mapping[str, Any]) -> Preprocessing:
    """Raises TypeError if the keys are those of none."""
    return next((kind for mark, kind in _MARKS.items() if mark in stored), Standardization)(
        **stored
    )


def pixel_range_of(preprocessing: Preprocessing) -> Range:
    return getattr(preprocessing, "pixel_range", None)
