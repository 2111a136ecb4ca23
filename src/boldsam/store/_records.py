"""The typed records that a run stores as JSON files."""

import hashlib
import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from boldsam._core.files import write_json
from boldsam.errors import InputError
from boldsam.inputs.kinds import preprocessing_from
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.migrations.formats import upgraded, version_of
from boldsam.tasks import task_of_scores
from boldsam.tasks.alarm import Alarm

if TYPE_CHECKING:
    Figures = dict[str, Any]
else:
    Figures = dict[str, bool | int | float | None]
History = list[Figures]

_MOST_VALUES = 1 << 30


class Record(BaseModel):
    """The checked content of a JSON file, or of a part of one. Unset fields are not written."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, defer_build=True)
    kind: ClassVar[str]  # Of a whole file: its name in the table of migrations.

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"cannot read {path} ({error}): restore it from a copy") from error
        version = content.pop("format", None) if isinstance(content, dict) else None
        try:
            return cls.model_validate(upgraded(cls.kind, version, content, path))
        except ValidationError as failure:
            first = failure.errors()[0]
            place = ".".join(map(str, first["loc"])) or "as a whole"
            raise InputError(
                f"{path} is damaged ({place}: {first['msg']}): restore it from a copy"
            ) from None

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def write(self, path: Path) -> None:
        write_json(path, {"format": version_of(self.kind), **self.to_dict()})


class DataRecord(Record):
    location: str | list[str] | None = None  # Absolute, if the data was read from a path.
    sha256: str
    classes: list[str]
    input_shape: list[PositiveInt] = Field(min_length=1)
    train: PositiveInt
    validation: int
    test: int
    has_split: bool = False  # Whether the run holds a file with the positions of its parts.
    scored: str | None = None  # Which test examples count, if not all: see `spelt_positions`.
    holdout: int = 0
    holdout_sha256: str | None = None


def holdout_digest(indices: np.ndarray) -> str:
    return hashlib.sha256(indices.astype("<i8").tobytes()).hexdigest()


class ModelRecord(Record):
    weights: Literal["boolean", "latent", "float"]
    bits: int
    real_parameters: int


class Origin(Record):
    location: str
    sha256: str  # Of a run's weights, or of examples.


def _typed(stored: Any) -> Preprocessing:
    """Build a record's preprocessing, and check the type of each of its fields."""
    if isinstance(stored, Preprocessing):
        return stored
    try:
        known: Any = type(preprocessing_from(stored))
    except TypeError as error:
        raise ValueError("it is of no known kind") from error
    # A dataclass by itself takes no config.
    return TypeAdapter(list[known], config={"allow_inf_nan": False}).validate_python([stored])[0]


class RunRecord(Record):
    kind = "run"

    recipe: dict[str, Any]  # As its release wrote it. `StoredRun.recipe` is what it means.
    data: DataRecord
    model: ModelRecord
    standardization: Annotated[Preprocessing, PlainValidator(_typed), PlainSerializer(asdict)]
    environment: dict[str, str | int | list[str]]
    init: Origin | None = None
    teacher: Origin | None = None
    unlabelled: Origin | None = None
    background: Origin | None = None
    pretrained_sha256: str | None = None  # Of the weights of a teacher that is no run.
    callbacks: list[str] = []  # The classes of the user's own.
    own_model_rules: int = 1  # Under 1, a softmax's outputs pass for logits, and less converts.
    adapted_from: str | None = None  # The weights' digest, of the run that was certified.

    @model_validator(mode="after")
    def _check(self) -> Self:
        own, shape = self.standardization, self.data.input_shape
        if not own.fits(tuple(shape)):
            raise ValueError("its standardization does not fit its inputs")
        if math.prod(shape) > _MOST_VALUES:
            raise ValueError(f"an input has over {_MOST_VALUES:,} values")
        if lacking := {"boldsam", "torch", "cpu"} - self.environment.keys():
            raise ValueError(f"its environment lacks {min(lacking)}")
        return self


class Events(Record):
    """How the answers of a model that listens become events, and what that rests on."""

    threshold: float
    smoothing: int
    rest: int
    hours: float  # Of the background that set them.
    vouched: float  # The false alarms an hour that it can vouch for.
    curve: list[Figures]  # On the test data.

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(include={"threshold", "smoothing", "rest"})


class Metrics(Record):
    kind = "metrics"

    epochs: History
    test: Figures | None
    validation: Figures | None = None
    search: list[Figures] = []
    kept_epoch: int | None = None
    is_integer: bool = False  # Whether `test` and `validation` are those of an integer model.
    events: Events | None = None
    alarm: Alarm | None = None
    confusions: list[tuple[NonNegativeInt, NonNegativeInt, PositiveInt]] = []  # As `Task` has them.

    @model_validator(mode="after")
    def _check(self) -> Self:
        needed = ("examples", *task_of_scores(self.test or {}).epoch_scores[:2])
        if self.test is not None and None in map(self.test.get, needed):
            raise ValueError(f"a test result has {', '.join(needed)}")
        return self
