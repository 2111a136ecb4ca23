"""The options with which a source is read."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from boldsam.errors import InputError
from boldsam.examples.labelled import Range
from boldsam.migrations.readers import rules_of
from boldsam.sources.rules import Rules
from boldsam.tasks import task_for

# The keys of a recipe that decide which arrays a source gives.
READING_KEYS: tuple[str, ...] = ("image_size", "label", "group", "ignore", "copies", "reader")
READING_KEYS += ("task", "window", "hop", "test_groups", "categorical", "no_header", "time")
READING_KEYS += ("background",)
READING_KEYS += ("normal", "grey")


class Reading(NamedTuple):
    """The options for reading data: a recipe's keys, and any sizes that a trained model fixes."""

    image_size: tuple[int, int] | None = None  # Height and width.
    label: str | None = None
    group: str | None = None
    ignore: tuple[str, ...] = ()
    copies: str = "together"
    reader: int = 3
    task: str | None = None
    window: float | None = None
    hop: float | None = None
    test_groups: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    no_header: bool = False
    time: str | None = None
    background: str | None = None  # If given, clips are read as words to listen for.
    normal: tuple[str, ...] = ()
    grey: bool = False
    # A trained model has settled the range of images of over 8 bits, if only as None.
    pixel_range: Range | Literal["open"] = "open"
    # The rest is set only to read other data for a trained model, or to join it to a first source.
    files: str | None = None  # The `FileType.plural` of the files to take from class folders.
    like: tuple[int, ...] | None = None  # The input's shape, to which such files are fitted.
    columns: tuple[str, ...] | None = None
    words: tuple[str, ...] | None = None  # Those columns that hold words, if it takes gaps too.
    sound: tuple[int, int] | None = None  # A clip's rate and samples.
    pads_with_silence: bool | None = None  # Whether a short clip is. None leaves it to the clips.
    clock: Mapping[str, Any] | None = None  # As `Data.clock`.

    @property
    def rules(self) -> Rules:
        return rules_of(self.reader)

    @property
    def is_scoring(self) -> bool:
        """Whether the data is read to fit the shape or columns of a model or a first source."""
        return bool(self.like or self.columns)

    @property
    def is_for_new_model(self) -> bool:
        return self.pixel_range == "open"

    @property
    def has_classes(self) -> bool:
        """Whether the labels are read as classes, and not as measurements."""
        return task_for(self.task).has_classes or self.learns_normal

    @property
    def learns_normal(self) -> bool:
        return task_for(self.task).learns_normal

    @property
    def doubts_task(self) -> bool:
        """Whether labels that look like measurements are refused as classes."""
        return self.is_for_new_model and self.rules.doubts_labels and not self.task

    def refuse_columns(self, source: object, *allowed: str) -> None:
        """Refuse the options for tables, for a source that is none, unless they are `allowed`."""
        keys = ("label", "group", "time", "ignore", "categorical", "no_header", "window", "hop")
        for key in keys:
            if getattr(self, key) and key not in allowed and not self.is_scoring:
                what = (
                    "cuts a table's rows" if key in ("window", "hop") else "names a table's column"
                )
                raise InputError(f"{key} {what}, and {source} is no CSV: leave it out")
        if not self.has_classes and "task" not in allowed:
            raise InputError(f"{source} holds classes: for regression give a table or an NPZ file")
        if self.test_groups and not {"group", "test_groups"} & {*allowed}:
            raise InputError(f"{source} has no groups: leave out test_groups")
