"""Examples without labels: reading them, and keeping out those that a score is taken on."""

import hashlib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from boldsam._core.progress import counted
from boldsam.data._copies import fingerprints
from boldsam.data._examples import Data, require_finite
from boldsam.data._fitting import fitted, is_table
from boldsam.data._rows import Rows, Spool
from boldsam.errors import InputError
from boldsam.inputs.kinds import IMAGES, kind_for
from boldsam.inputs.standardization import chunks
from boldsam.recipe import Recipe

# An image is a copy if 1 − the correlation of the two grey thumbnails is below this gap. It must
# also be far nearer than any labelled image is, since a fixed camera makes all images alike.
_THUMBNAIL, _WIDEST_GAP, _TIMES_NEARER = 16, 0.02, 3
_LUMA = [0.299, 0.587, 0.114]  # The grey that JPEG keeps best.
_ROWS_AT_ONCE = 512


def read_unlabelled(path: Path, data: Data, recipe: Recipe) -> np.ndarray:
    """As `predict` would read them for a model of this data."""
    known = data.train.inputs
    spool = Spool(known.dtype, known.shape[1:])
    if not path.expanduser().exists():
        raise InputError(f"there are no unlabelled examples at {path}: check the path")
    own = fitted(data, data.train if is_table(data) else data.train.take(slice(2)), recipe)
    found = kind_for(own).read_all([path], data.input_shape, own)
    for _, example in counted(found, "Reading unlabelled examples", "examples"):
        if isinstance(example, InputError):
            raise example
        spool.extend(example[None])
    require_finite(inputs := spool.finish(), path, has_gaps=is_table(data))
    return inputs


def digest_of_inputs(inputs: Any) -> str:
    return hashlib.sha256(np.ascontiguousarray(inputs).data).hexdigest()


def without_copies(inputs: np.ndarray, labelled: Any, scored: Sequence[Any]) -> Rows:
    """Those that are not among the `labelled`, and no copy of a `scored` one, even a near one."""
    marks, scored = fingerprints(inputs), [part for part in scored if len(part)]
    leaks = np.isin(marks, np.concatenate([fingerprints(part) for part in scored]))
    if IMAGES.holds(inputs):
        theirs = torch.cat([_thumbnails(part) for part in scored])
        gaps, nearest = _nearest(_thumbnails(inputs), theirs)
        if (is_near := gaps < _WIDEST_GAP).any():
            usual = _nearest(theirs[nearest[is_near]], _thumbnails(labelled))[0]
            leaks[is_near] |= _TIMES_NEARER * gaps[is_near] < usual
    if leaks.any():
        warnings.warn(
            f"{leaks.sum():,} of the {len(inputs):,} unlabelled examples are copies of test or "
            "validation examples, and are left out",
            stacklevel=6,
        )
    if not (is_new := ~(leaks | np.isin(marks, fingerprints(labelled)))).any():
        raise InputError("every unlabelled example is in the data already: leave out unlabelled")
    return Rows(inputs, np.flatnonzero(is_new))


def _nearest(rows: torch.Tensor, others: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """For each row, its gap to the nearest of the others, and which that is."""
    found = [(part @ others.T).max(1) for part in rows.split(_ROWS_AT_ONCE)]
    correlations, places = (torch.cat(parts).numpy() for parts in zip(*found, strict=True))
    return 1 - correlations, places


def _thumbnails(images: Any) -> torch.Tensor:
    """Rows of mean 0 and length 1, so that a product of two is their correlation."""
    channels = images.shape[3]
    shares = torch.tensor(_LUMA if channels == 3 else [1 / channels] * channels)
    greys = ((torch.tensor(chunk).float() @ shares)[:, None] for chunk in chunks(images))
    rows = torch.cat([F.adaptive_avg_pool2d(grey, _THUMBNAIL).flatten(1) for grey in greys])
    return F.normalize(rows - rows.mean(1, keepdim=True), eps=1)
