"""The typed contents of a cell's result file. Fields that the report does not read pass through."""

from typing import Any

from boldsam.recipe.files import Settings
from boldsam.store import Record


class Scores(Record):
    accuracy: float
    nll: float
    ece: float


class DataUsed(Record):
    sha256: str
    train: int
    validation: int
    test: int


class Corruptions(Record):
    source: str
    examples: int
    mean_error: float
    by_severity: list[float]


class BitFlips(Record):
    random: list[dict[str, float]]
    chosen: list[dict[str, int | float]]
    flips_to_halve: int | None


class Result(Record):
    kind = "comparison"

    cell: str
    recipe: Settings  # As its release wrote it.
    data: DataUsed
    environment: dict[str, Any]
    seconds: float
    validation: dict[str, int | float | None]  # None, if the run had no validation data.
    test: Scores | None = None
    corruptions: Corruptions | None = None
    bit_flips: BitFlips | None = None
    sharpness: list[dict[str, int | float]] | None = None

    @property
    def scores(self) -> Scores:
        """The test scores of a final run, or the validation scores of a search trial."""
        return self.test or Scores.model_validate(self.validation)


class Failure(Record):
    kind = "comparison"

    cell: str
    error: str
