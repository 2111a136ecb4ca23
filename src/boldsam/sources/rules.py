"""The rules of reading, splitting and augmenting that have changed from one release to another."""

from typing import Any

import numpy as np

from boldsam.examples.labelled import Examples
from boldsam.splits.aside import set_test_aside
from boldsam.splits.families import Relatives
from boldsam.splits.stretches import stretch_edges


class Rules:
    """The rules by which this release reads and splits data.

    An older run must get the same arrays again, so it has a subclass of these. Those stand in
    `migrations/readers.py`, and the recipe's key `reader` picks one.
    """

    reads_any_files = True  # Class folders may hold other files than images.
    reads_array_groups = True  # An NPZ file may have an array of groups.
    reads_many_tables = True  # A folder may hold many CSV files, and all show what a column holds.
    doubts_labels = True  # Labels that look like measurements are refused, and slips are mended.
    finds_clocks = True  # A table's clock is no input, and rows are ordered by group and time.
    refuses_bad_values = True  # Bad rows are left out, and what float32 would flatten is refused.
    counts_columns = True  # Without a header, a column's name says how many there are.
    learns_steps = True  # On a large table, the labels place the steps of the thermometers.
    follows_photos = True  # The default size has the photos' shape, and deep colour is kept.
    mends_recordings = True  # A header's wrong length and a channel's inverted phase are borne.
    keeps_steady_sounds = True  # A clip is padded with its own background, and keeps its spectrum.
    upsamples_series = True  # Augmentation moves a series without damping its fast vibrations.

    def test_part(
        self, examples: Examples, priority: np.ndarray, copies: str
    ) -> tuple[np.ndarray, Any, np.ndarray | None]:
        """Return masks of the test examples and of those that are left out, and the groups."""
        return set_test_aside(examples, priority, copies)

    def originals(self, examples: Examples) -> np.ndarray:
        """Return, for each example, the position of the first in its family, heeding no label."""
        one_class = np.zeros(len(examples), int)
        return Relatives(examples.inputs, one_class, is_strict=True).families(is_cut=False)

    def stretches(self, breaks: np.ndarray, classes: np.ndarray, window: int) -> np.ndarray:
        """Return the edges of a log's stretches of time, which a split deals out whole."""
        return stretch_edges(breaks, classes, window)

    def ungrouped_arrays(self, examples: Examples, train_size: int) -> tuple[Examples, int]:
        """Return the examples to use from an NPZ file with no groups, and how many train."""
        return examples, train_size
