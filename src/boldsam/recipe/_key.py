"""The description of one recipe key: its help, its limits, and how its value is read."""

from collections.abc import Callable, Iterator
from types import NoneType
from typing import Any, Literal, NamedTuple, get_args, get_origin

from boldsam._core.checks import check_name
from boldsam.recipe import values

_READERS = {int: values.number, float: values.number, bool: values.word, str: values.text}


class Key:
    """A recipe key's help text, limits, flag and storing rules, given beside its type and default.

    Args:
        help: The key's text in `--help` and the manual.
        span: The least and the greatest value of a number.
        flag: What stands for the value in `--help`, or "" for a switch. With None there is no
            flag, and the command takes the key through `--set`.
        read: Converts what the user typed, if the type alone does not say how.
        form: What a value must be, if the type alone does not say.
        stored: Whether a run that uses the key stores its default too.
        goes_with: Another key. A run that has no use for that one has none for this one.
    """

    __is_annotated_types_grouped_metadata__ = True  # So pydantic asks `__iter__` for the limits.

    def __init__(
        self,
        help: str,
        span: tuple[float, float] | None = None,
        *,
        flag: str | None = None,
        read: Callable[[Any], Any] | None = None,
        form: str = "",
        stored: bool = False,
        goes_with: str | None = None,
    ) -> None:
        self.help, self.span, self.flag, self.read, self.form = help, span, flag, read, form
        self.goes_with, self.stored = goes_with, stored

    def __iter__(self) -> Iterator[object]:
        from pydantic import Field

        yield Field(description=self.help)
        if self.span:
            yield Field(ge=self.span[0], le=self.span[1])


class Field(NamedTuple):
    name: str
    type: Any  # The annotation's first type that is not None.
    default: Any
    key: Key

    @classmethod
    def declared(cls, name: str, annotation: Any, default: Any) -> "Field":
        kind, key = get_args(annotation)
        if get_origin(kind) not in (None, Literal, list):
            kind = next(one for one in get_args(kind) if one is not NoneType)
        return cls(name, kind, default, key)

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.type) if get_origin(self.type) is Literal else ()

    def read(self, value: Any) -> Any:
        if self.key.read or not self.choices:
            return (self.key.read or _READERS[self.type])(value)
        check_name(self.name, values.word(value), self.choices)
        return values.word(value)

    @property
    def form(self) -> str:
        if self.key.span and not self.key.form:
            least, most = self.key.span
            if self.type is int:
                return f"a whole number from {least} to {most}"
            return f"a number from {least:g} to {most:g}"
        plain = "true or false" if self.type is bool else "a name or a path"
        return self.key.form or " or ".join(self.choices) or plain
