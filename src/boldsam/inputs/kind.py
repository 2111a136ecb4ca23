"""What loading and training ask of a kind of input."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData, Examples, Facts
from boldsam.inputs.preprocessing import Preprocessing, Shape
from boldsam.recipe.values import IMAGE_AUGMENTATIONS
from boldsam.sources.files import FileType
from boldsam.sources.pool import Found, Pool
from boldsam.sources.reading import Reading
from boldsam.sources.table import short_name

if TYPE_CHECKING:
    from boldsam.recipe import Recipe

Reader = Callable[[Path, Reading], Found | None]
# Takes the row numbers of some examples and a torch generator, and returns a batch for the model.
Batcher = Callable[[np.ndarray, Any], Any]


class Rank(IntEnum):
    """The order in which readers are asked, since a folder may hold files of several formats."""

    NAMED = 0  # The files' names show that they are the data set.
    ASKED = 1  # An option shows that the user means this format.
    CLASS_FOLDERS = 2
    OTHER = 3
    LAST = 4


class EarlierRun(Protocol):
    """A stored run that a new one starts from, or is taught by."""

    path: Path
    preprocessing: Preprocessing


Earlier = Mapping[str, EarlierRun]  # By the recipe's keys `init` and `teacher`.


class InputKind(ABC):
    """How one kind of input is read, which defaults it gets, and how it is augmented.

    Attributes:
        name: What `Data.kind` and messages call it.
        preprocessings: The classes that `fit` may return, so that files can name them.
        owns: The recipe's keys that only this kind takes, each with a name for the data it is for.
        files: The type of its files, if class folders hold one file for each example.
        augmentations: The names that the key `augment` takes. All are used by default.
        most_shown: On little data, the epochs rise until at most so many examples are shown.
    """

    name: ClassVar[str]
    preprocessings: ClassVar[tuple[type[Preprocessing], ...]]
    owns: ClassVar[Mapping[str, str]] = {}
    files: ClassVar[FileType | None] = None
    augmentations: ClassVar[tuple[str, ...]] = ()
    most_shown: ClassVar[int] = 2**63

    def claims(self, facts: Facts, recipe: Recipe | None) -> bool:
        """Say whether data that does not name its kind is of this one."""
        return False

    def check(self, data: BaseData) -> None:  # noqa: B027
        """Refuse data of this kind that cannot be used."""

    def input_shape(self, facts: Facts) -> Shape:
        """Return the shape of one example as a model takes it."""
        return facts.some_inputs.shape[1:]

    def readers(self) -> list[tuple[Rank, Reader]]:
        """List its readers of formats other than class folders. Each gives None for other paths."""
        return []

    def read_files(
        self, files: list[Path], train_size: int, reading: Reading
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """Read the files of class folders, of which the first `train_size` are training data.

        Returns the stored examples, a mask of the files that gave one, and the fields of `Facts`.
        """
        raise NotImplementedError

    def read_frames(self, frames: Sequence[Any], reading: Reading) -> Pool | None:
        """Read one data frame or a pair, or return None if they are not for this kind."""
        return None

    def adapted(self, pool: Pool, reading: Reading) -> Pool:
        """Apply the keys that it owns to examples that any reader has read."""
        return pool

    def content(self, pool: Pool) -> str:
        """Describe what a pool holds. Pools can be joined only if this is the same for all."""
        columns = f", with the columns {listed(pool.columns)}" if pool.columns else ""
        return f"numbers of shape {list(pool.some_inputs.shape[1:])}{columns}"

    def like(self, first: Pool, reading: Reading) -> Reading:
        """Return the options that read another source at the first one's size, rate or columns."""
        return reading

    def matched(self, pool: Pool, first: Pool) -> Pool:
        """Bring a pool into the first one's form, if its reader could not."""
        return pool

    def defaults(self, given: Recipe, data: BaseData, earlier: Earlier) -> dict[str, Any]:
        """Return the keys that the data settles before it is split, such as the family."""
        return {}

    def default_model(self, shape: Shape) -> str:
        """Name the family for a run that has no budget, and got none from `defaults`."""
        return "mlp"

    @abstractmethod
    def fit(
        self, data: BaseData, train: Examples, recipe: Recipe, earlier: Earlier
    ) -> Preprocessing:
        """Learn the preprocessing from the training examples, to suit the earlier runs."""

    def after_split(
        self, asked: Recipe, recipe: Recipe, data: BaseData, split: Any, earlier: Earlier
    ) -> dict[str, Any]:
        """Return the keys that are chosen on validation data. `asked` has no defaults yet."""
        return {}

    def front_ends_for_anomalies(
        self, data: BaseData, train: Examples, recipe: Recipe
    ) -> list[list[Preprocessing]]:
        """Return the rivals among which an anomaly model chooses, fitted to the normal examples.

        Each rival lists its forms from the largest down, and the first that fits the budget counts.
        """
        raise InputError(
            f"anomaly is for series, sound and tables, and this data holds {self.name}"
        )

    def with_faults(self, inputs: Any, recipe: Recipe, draws: np.random.Generator) -> np.ndarray:
        """Return stored examples with faults made up, on which several such rivals are compared."""
        raise NotImplementedError

    def in_words(self, data: BaseData, fitted: Any, recipe: Recipe) -> list[str]:
        """Return the lines with which `train` says how it read the inputs."""
        return []

    def augmentation(
        self, shape: Shape, given: Mapping[str, Any], crop_share: float
    ) -> dict[str, Any]:
        """Return the default keys of augmentation, and refuse given ones that do not apply."""
        known = self.augmentations
        asked = [*given.get("augment", ()), *filter(given.get, IMAGE_AUGMENTATIONS)]
        if other := [name for name in asked if name not in (*known, "none")]:
            choices = f", or {', '.join(known)}" * bool(known)
            raise InputError(f"{other[0]} is not for {self.name}: augment with none{choices}")
        return {"augment": list(known)} if known else {}

    def augmentations_in(self, recipe: Recipe) -> list[str]:
        """Name the augmentations that a complete recipe turns on."""
        return list(recipe.augment or ())

    def without(self, recipe: Recipe, names: Collection[str]) -> Recipe:
        """Return the recipe with these augmentations turned off."""
        kept = [name for name in recipe.augment or () if name not in names]
        return recipe | {"augment": kept or ["none"]}

    def batches(
        self, inputs: Any, fitted: Any, recipe: Recipe, plain: Callable[[np.ndarray], Any]
    ) -> Batcher:
        """Return a function that makes augmented batches. `plain` gives preprocessed rows."""
        return lambda rows, generator: plain(rows)

    def outline(self, batch: Any, recipe: Recipe) -> Any:
        """Describe each example of a batch by features from which a small forest can classify."""
        return batch.flatten(1)


def require_same_columns(run: EarlierRun, data: BaseData) -> None:
    """Refuse a table whose inputs are not those of the run, and name any that it lacks."""
    theirs, ours = (list(map(short_name, own.columns or ())) for own in (run.preprocessing, data))
    if ours and (lacking := [name for name in theirs if name not in ours]):
        raise InputError(
            f"{run.path} was trained on other columns: {listed(lacking)} is no input here. If that "
            "is a clock or a counter, its scores were too good: train anew, or keep it with "
            "--time none"
        )
    if theirs and ours and theirs != ours:
        raise InputError(f"{run.path} was trained on other columns, or on these in another order")
