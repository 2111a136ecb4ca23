"""Measure the test error on images under each corruption and severity."""

import os
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from boldsam import metrics
from boldsam._core.spelling import dataset_name
from boldsam.data import CORRUPTIONS, Examples
from boldsam.data.corruptions.sets import Release, generated
from boldsam.data.corruptions.table import SEVERITIES, can_corrupt
from boldsam.data.download import RELEASES
from boldsam.errors import InputError
from boldsam.inputs.images.decoding import fitted_image
from boldsam.splits.dealing import stratified_rows

GENERATED = "generated"


def default_source(data: object) -> str:
    """Name the default corrupted test set: CIFAR's published one for CIFAR, else "generated"."""
    name = f"{dataset_name(data) if isinstance(data, str) else None}-c"
    return name if name in RELEASES else GENERATED


def source_for(
    given: bool | str | os.PathLike[str], data: object, test: Examples, classes: int
) -> Release | None:
    """Open the published corrupted images that `given` names, or return None to generate them.

    True takes the default for `data`. It raises if the data are no images, or the classes differ.
    """
    if not can_corrupt(test.inputs):
        raise InputError("corruptions are for images, and this data holds none: leave them out")
    if given is True:
        given = default_source(data)
    if given == GENERATED:
        return None
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"corruptions must be true, generated or a path, not {given!r}")
    release = Release(given if isinstance(given, str) else Path(given))
    if (theirs := int(release.labels.max()) + 1) != classes or release.labels.min() < 0:
        raise InputError(f"{release.path} has {theirs} classes, and the model has {classes}")
    return release


def measure_corruptions(
    predict: Callable[[np.ndarray], metrics.Prediction],
    test: Examples,
    release: Release | None,
    examples: int | None,
) -> dict[str, Any]:
    """Return the error under each corruption and severity, and the means of those errors.

    With a limit on `examples`, each corruption takes the next so many, so that the mean rests on
    many more images than one subset would give it.
    """
    order = stratified_rows(test.labels if release is None else release.labels[0])
    count, errors = min(examples or len(order), len(order)), {}
    _, height, width, channels = test.inputs.shape
    for number, name in enumerate(CORRUPTIONS):
        rows = np.sort(order[(number * count + np.arange(count)) % len(order)])
        if release is None:
            images = generated(test.inputs[rows], name)
            labels = np.tile(test.labels[rows], (len(SEVERITIES), 1))
        else:
            images, labels = release.images(name)[:, rows], release.labels[:, rows]
        images = images.reshape(-1, *images.shape[2:])
        if images.shape[1:] != test.inputs.shape[1:]:
            shape = channels, height, width
            images = np.stack([fitted_image(image, shape, set()) for image in images])
        guesses = predict(images).probabilities.argmax(axis=1).reshape(labels.shape)
        errors[name] = (guesses != labels).mean(axis=1).tolist()
    by_severity = [fmean(column) for column in zip(*errors.values(), strict=True)]
    return {
        "source": GENERATED if release is None else "release",
        "examples": count,
        "mean_error": fmean(by_severity),
        "by_severity": by_severity,
        "errors": errors,
    }
