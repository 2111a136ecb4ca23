"""Sharing the rows of equally long arrays among threads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boldsam._core.threads import run_in_parts

# Rows to a partial sum. It is fixed, so that threads change no result.
ROWS_A_SUM = 256
# Values that take about as long as waking a thread.
_GRAIN = 1 << 18


def over_rows(work: Callable[..., Any], *arrays: np.ndarray, threads: int) -> list[Any]:
    """Split the arrays by rows among threads, and return what `work` gives for each part."""
    rows = len(arrays[0])
    grain = _GRAIN * rows // max(arrays[0].size, 1)
    return run_in_parts(lambda a, b: work(*(x[a:b] for x in arrays)), rows, grain, threads)


def sum_over_rows(
    work: Callable[..., None], like: np.ndarray, *arrays: np.ndarray, threads: int
) -> np.ndarray:
    """Add up rows on several threads, and return partial sums that are each shaped `like`.

    `work(sums, *arrays)` must add row r to sums[r // ROWS_A_SUM].
    """
    sums = np.zeros((-(-len(arrays[0]) // ROWS_A_SUM), *like.shape), like.dtype)

    def add_up(first: int, stop: int) -> None:
        work(sums[first:stop], *(x[first * ROWS_A_SUM : stop * ROWS_A_SUM] for x in arrays))

    run_in_parts(add_up, len(sums), _GRAIN // (ROWS_A_SUM * arrays[0].shape[1]), threads)
    return sums
