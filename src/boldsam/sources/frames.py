"""Data frames and Parquet files, which are read as if they were CSV files of the same cells."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from boldsam.errors import InputError
from boldsam.sources.parquet import PARQUET, opened_parquet
from boldsam.sources.table import Table, is_table

_ROWS_AT_ONCE = 4096


class _ColumnTable(Table):
    """A table whose cells come from columns in memory or in Parquet. Its rows count from 0."""

    def __init__(
        self, source: Any, names: Sequence[Any], blocks: Callable[[], Iterator[list[list[Any]]]]
    ) -> None:
        self.path, self._blocks, self._mark, self._header_row = source, blocks, ",", 0
        self._titles, self.unnamed = [], []
        self._name(list(map(str, names)))
        self.narrowest = self._widest = len(names)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        rows = (row for columns in self._blocks() for row in zip(*columns, strict=True))
        at = None
        for at, row in enumerate(rows):
            yield at, ["" if cell is None else str(cell) for cell in row]
        if at is None:
            raise InputError(f"{self.path} has no rows")


def is_frame(given: Any) -> bool:
    """Say whether something is a data frame of pandas, polars or the like."""
    return hasattr(given, "columns") and hasattr(given, "to_numpy")


def frame_table(frame: Any, reads_index: bool = False) -> Table:
    """Read a frame, or a mapping from each column's name to its cells or to one cell.

    With `reads_index`, an index of times is a further column.
    """
    names = list(frame.columns if is_frame(frame) else frame.keys())
    if len(set(names)) < len(names):
        raise InputError("the data frame has two columns of one name: rename one")
    columns = [_cells(frame[name]) for name in names]
    index: Any = getattr(frame, "index", None)
    is_timed = reads_index and hasattr(index, "dtype") and index.dtype.kind in "mM"
    if is_timed and (name := index.name or "timestamp") not in names:
        names, columns = [*names, name], [*columns, _cells(index)]
    if len({len(column) for column in columns}) > 1:
        raise InputError("the input's columns differ in length")
    return _ColumnTable("the data frame", names, lambda: iter([columns]))


def _cells(column: Any) -> list[Any]:
    for method in ("to_list", "tolist"):
        column = getattr(column, method, lambda own=column: own)()
    return list(column) if isinstance(column, list | tuple) else [column]


def _parquet_table(path: Path) -> Table:
    with opened_parquet(path) as file:  # pandas stores an index that has no name as such a column.
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        byte_columns = [field.name for field in file.schema_arrow if "binary" in str(field.type)]

    def blocks() -> Iterator[list[list[Any]]]:
        with opened_parquet(path) as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=names):
                yield [column.to_pylist() for column in batch.columns]

    table = _ColumnTable(path, names, blocks)
    table.byte_columns = byte_columns
    return table


def holds_rows(path: Path) -> bool:
    return is_table(path) or path.suffix.lower() == PARQUET


def table_at(path: Path, wanted: Sequence[str], has_header: bool | None = None) -> Table:
    """Open a CSV or Parquet file as a table. `wanted` names columns that its header has."""
    is_parquet = path.suffix.lower() == PARQUET
    return _parquet_table(path) if is_parquet else Table(path, wanted, has_header)
