"""The `Recipe` class, which holds the checked settings of a run."""

import math
from collections.abc import Mapping
from typing import Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_serializer,
)

from boldsam._core.checks import check_name
from boldsam.errors import InputError
from boldsam.migrations.recipes import with_former_defaults
from boldsam.recipe.keys import KEYS, Keys
from boldsam.recipe.values import is_factory

# The keys whose factories take options.
ROLES = ("model", "method")


class Recipe(Keys, BaseModel):
    """The settings of a run, checked: `train(Recipe(data="cifar10", epochs=30))`.

    Each key of the manual's table is an attribute. `"epochs" in recipe` says whether one was set,
    and `recipe | {"seed": 1}` is a changed copy. A key that was not set reads as its general
    default, and `train` may choose another for the model, the method and the data. Callbacks see
    that full recipe. A wrong key or value raises `InputError`.
    """

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    def __init__(self, /, **settings: Any) -> None:
        settings = {key: value for key, value in settings.items() if value is not None}
        has_factory = any(is_factory(settings.get(role)) for role in ROLES)
        for key in (key for key in settings if key not in KEYS):
            if not has_factory and key.partition(".")[0] not in ROLES:
                check_name("recipe key", key, KEYS)
            settings[key] = checked_option(key, settings[key])
        try:
            super().__init__(**settings)
        except ValidationError as failure:
            error = failure.errors()[0]
            if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
                raise cause from None
            key = str(error["loc"][0])
            raise InputError(f"{key} must be {KEYS[key].form}, not {settings[key]!r}") from None

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        return KEYS[str(info.field_name)].read(value)

    def __contains__(self, key: str) -> bool:
        return key in self.model_fields_set

    def __iter__(self) -> Any:
        return ((key, value) for key, value in super().__iter__() if key in self)

    def __or__(self, changes: "Recipe | Mapping[str, Any]") -> Self:
        return type(self)(**dict(self) | dict(changes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and dict(self) == dict(other)

    def __hash__(self) -> int:
        return hash(frozenset(self.model_fields_set))

    def __repr_args__(self) -> Any:
        return list(self)

    @model_serializer
    def to_dict(self) -> dict[str, Any]:
        """Return the keys that are set, as `Run.recipe` and a run's `recipe.toml` hold them."""
        return dict(self)


def checked_option(key: str, value: Any) -> Any:
    """Return an option for a user's factory, or raise if a recipe file could not hold it."""
    if isinstance(value, list | tuple):
        return [checked_option(key, item) for item in value]
    if not (isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))):
        check_name("recipe key", key, [key] if "." in key else KEYS)
        raise InputError(f"{key} must be a number, text, true, false or a list, not {value!r}")
    return value


def options_for(role: str, recipe: Recipe) -> dict[str, Any]:
    prefix = f"{role}."
    return {key.removeprefix(prefix): value for key, value in recipe if key.startswith(prefix)}


def stored_recipe(stored: Mapping[str, Any]) -> Recipe:
    """Return the recipe that a stored file means, whatever the defaults are now."""
    return Recipe(**with_former_defaults(stored))
