"""From a log's ordered rows to its labelled windows."""

import warnings
from dataclasses import replace

import numpy as np

from boldsam.errors import InputError
from boldsam.inputs.series._windows import windows_in
from boldsam.inputs.tables.rows import TableRows
from boldsam.inputs.tables.timeline import require_rate
from boldsam.sources.pool import Pool, Reading

_NOTABLE_LOSS = 0.1
_WITHOUT_CLOCK = "To take the rows as they stand, pass --time none and --ignore the clock"


def in_windows(whole: Pool, rows: TableRows, reading: Reading) -> Pool:
    """Cut a pool of rows into windows, which must all have one rate."""
    window, hop = reading.window or 0, reading.hop or max(1, int(reading.window or 0) // 2)
    if window % 1 or hop % 1 or window < 2:
        raise InputError("for a table, window and hop count rows: give whole numbers, from 2 and 1")
    window, lengths = int(window), np.diff([0, *rows.edges])
    require_rate(rows.paces, reading.clock or {}, "the model's log ran")
    try:
        require_rate(rows.paces, whole.clock or {}, "most of the rows")
    except InputError as error:
        raise InputError(f"{error}. {_WITHOUT_CLOCK}") from None
    if (clock := rows.roles.clock) and (lost := lengths[lengths < window].sum() / lengths.sum()):
        problem = (
            f"{lost:.0%} of the rows are in no window, as fewer than {window:,} follow one another "
            f"in their group with no gap in the clock {clock!r} and no bad row: lower --window. "
            f"{_WITHOUT_CLOCK}"
        )
        if lost == 1:
            raise InputError(problem)
        if lost > _NOTABLE_LOSS:
            warnings.warn(problem, stacklevel=2)
    examples, starts = windows_in(
        whole.examples, np.array(rows.edges), window, int(hop), reading.reader
    )
    missed = [] if reading.is_regression else np.setdiff1d(whole.examples.labels, examples.labels)
    if len(missed):
        warnings.warn(
            f"the class {whole.classes[missed[0]]!r} never lasts for {window:,} rows, so no "
            "window has it",
            stacklevel=2,
        )
    return replace(whole, examples=examples, train_size=int(starts.searchsorted(whole.train_size)))
