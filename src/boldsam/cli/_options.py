"""Declaring the commands' options, and reading their values."""

from collections.abc import Iterable, Sequence
from copy import copy
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from boldsam.errors import InputError

RunOrFileArgument = Annotated[
    Path, typer.Argument(metavar="RUN|FILE", help="A run's folder, or a packed file.")
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]


def flag(metavar: str, text: str, default: Any = None, *, name: str = "") -> Any:
    """Declare an option as a parameter's default. It has the parameter's name, or else `name`."""
    return typer.Option(default, *name.split(), metavar=metavar, help=text)


def switch(name: str, text: str) -> Any:
    return typer.Option(False, name, help=text)


MODEL = flag("MODULE:FACTORY", "Name it again, if the run trained your own model.")
DEVICE = flag("NAME", "cpu, cuda, cuda:1 and so on; cuda if there is one.")


def one_value_each(flag: str, pairs: Iterable[Sequence[Any]]) -> dict[str, Any]:
    """Make a dictionary of names and values, and refuse a name that has two different values."""
    found: dict[str, Any] = {}
    for name, value in pairs:
        if (first := found.setdefault(name, value)) != value:
            given = f"{flag} {name}".strip()
            raise InputError(f"{given} is given twice, as {first} and as {value}: keep one")
    return found


class StrictCommand(TyperCommand):
    """A command that refuses a second value for a flag, where Typer would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lenient, single = copy(self), dict[Any, str]()
        lenient.params = list(map(copy, self.params))
        for one in lenient.params:
            if isinstance(one, TyperOption) and not (one.multiple or one.is_flag):
                one.multiple, single[one.name] = True, one.opts[0]
        given = lenient.make_parser(ctx).parse_args(list(args))[0]
        one_value_each("", [(single[n], value) for n in single for value in given.get(n, ())])
        return super().parse_args(ctx, args)


def numbers_in(flag: str, texts: list[str]) -> list[int | float]:
    """Read the values of a repeatable flag as numbers, so that 0.1% becomes 0.001."""
    numbers: list[int | float] = []
    for text in map(str.strip, texts):
        try:
            number = Decimal(text.removesuffix("%")).scaleb(-2 * text.endswith("%"))
            numbers.append(int(text) if text.isdecimal() else float(number))
        except (ArithmeticError, ValueError) as error:
            raise InputError(
                f"{flag} takes one number, not {text!r}: write a decimal point, and repeat the "
                "flag for several"
            ) from error
    return numbers
