"""The typed and checked tables of a grid's TOML file."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from boldsam._core.checks import check_name
from boldsam._core.user_code import within
from boldsam.errors import InputError
from boldsam.recipe import Recipe
from boldsam.recipe.files import Settings, parse_settings
from boldsam.recipe.keys import KEYS

_OWN_PLACES = {
    "seed": "list the seeds in seeds = [...]",
    "data": "list it in data = [...]",
    "model": "list it in models = [...]",
    "method": "each [methods.NAME] has its own",
    "device": "pass --device",
    **dict.fromkeys(("out", "resume", "overwrite"), "each cell gets a folder, and resumes there"),
}
_TABLE, _SWITCH = "a table of key = value", "true or false"
_SOME = "a list of at least one name, above the first [section]"


def recipe_keys(given: Mapping[str, Any], allowed: str = "") -> Settings:
    settings = parse_settings(given)
    if key := next((key for key in settings if key in _OWN_PLACES and key != allowed), None):
        raise InputError(f"{key} does not go here: {_OWN_PLACES[key]}")
    return settings


def require_distinct(kind: str, values: Sequence[Any]) -> None:
    seen: set[str] = set()
    for value in map(repr, values):
        if value in seen:
            raise InputError(f"the {kind} {value} comes twice: keep one, or give each a name")
        seen.add(value)


def seeds_in(given: Any) -> list[int]:
    if isinstance(given, int) or given == []:
        raise InputError("seeds must list each seed, such as seeds = [0, 1, 2]")
    require_distinct("seed", seeds := [Recipe(seed=seed).seed for seed in listed(given)])
    return seeds


def listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


_Item = TypeVar("_Item")
_OneOrMore = Annotated[list[_Item], BeforeValidator(listed)]
_Recipe = Annotated[Settings, AfterValidator(within("[recipe]")(recipe_keys))]
_Search = Annotated[Settings, AfterValidator(within("[search]")(recipe_keys))]


class Table(BaseModel, strict=True, defer_build=True):
    """The base class of a grid file's tables, whose `read` turns a mistake into one clear line.

    A field's description says what its value must be, and goes into that line.
    """

    @classmethod
    def read(cls, given: Any) -> Self:
        if not isinstance(given, dict):
            raise InputError(f"it must be {_TABLE}, not {given!r}")
        for key in () if cls.model_config.get("extra") else sorted(given.keys() - cls.model_fields):
            if key in KEYS and key not in ("seed", "model", "method"):
                raise InputError(f"{key} is a recipe's key: put it under [recipe]")
            check_name("key", key, cls.model_fields)
        try:
            return cls.model_validate(given)
        except ValidationError as failure:
            errors = failure.errors()
        if ours := [error["ctx"]["error"] for error in errors if error["type"] == "value_error"]:
            raise ours[0]
        key, value = str(errors[0]["loc"][0]), errors[0]["input"]
        raise InputError(f"{key} must be {cls.model_fields[key].description}, not {value!r}")


class Evaluation(Table):
    corruptions: bool | Annotated[str, Field(min_length=1)] = Field(True, description=_SWITCH)
    bit_flips: bool = Field(True, description=_SWITCH)
    sharpness: bool = Field(True, description=_SWITCH)
    # 40.0 stays a float, since a cell's name holds the digest of this table.
    examples: int | float | None = Field(
        None, ge=1, multiple_of=1, allow_inf_nan=False, description="a whole number of at least 1"
    )


_Evaluation = Annotated[Evaluation, BeforeValidator(within("[evaluate]")(Evaluation.read))]


class MethodTable(Table, extra="allow"):
    """One [methods.NAME] table of a grid file. Any further keys in it are recipe keys."""

    epoch_factor: float = Field(1, gt=0, le=1000, description="a number above 0, and at most 1,000")
    like: str | None = Field(None, description="the name of an earlier method")
    candidates: _OneOrMore[Annotated[Settings, AfterValidator(recipe_keys)]] = Field(
        [], description="a list of tables, such as [{ lr = 0.1 }, { lr = 0.3 }]"
    )


class Block(Table):
    """A set of data, models, seeds and methods to run: a grid file's top, or a [[more]] over it."""

    data: _OneOrMore[Any] = Field([], min_length=1, validate_default=True, description=_SOME)
    models: _OneOrMore[Any] = Field([], min_length=1, validate_default=True, description=_SOME)
    seeds: Annotated[list[int], BeforeValidator(seeds_in)] = [0]
    methods: _OneOrMore[str] = Field(min_length=1, description="a list of at least one name")
    recipe: _Recipe = Field({}, description=_TABLE)
    search: bool | _Search = Field(True, description=f"{_SWITCH}, or {_TABLE}")
    evaluate: _Evaluation = Field(default_factory=lambda: Evaluation.read({}))


class Top(Block):
    title: Any = None
    more: _OneOrMore[Settings] = Field([], description=_TABLE)
