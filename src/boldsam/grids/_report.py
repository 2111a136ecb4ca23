"""Write a comparison's report: JSON, Markdown, pictures, and one HTML page that holds it all."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from boldsam._core.files import write_atomically, write_json
from boldsam._core.text import printable
from boldsam.errors import InputError
from boldsam.grids._figures import FILES, Picture, draw_pictures
from boldsam.grids._tables import LEGEND, Table, heading, status_lines, tables_of
from boldsam.report.pages import data_uri, rendered

JSON, MARKDOWN, PAGE = "report.json", "report.md", "report.html"
_Block = tuple[str, str] | Table | Picture  # Text comes with its HTML tag.


def refuse_foreign(out: Path) -> None:
    """Raise if writing a report to `out` would replace a file that no earlier report wrote."""
    if out.is_file():
        raise InputError(f"{out} is a file: give --out a folder")
    clash = next((name for name in (JSON, MARKDOWN, PAGE, *FILES) if (out / name).exists()), None)
    if clash and not (out / "cells").is_dir():
        raise InputError(f"{out / clash} exists, and is no comparison's: choose another --out")


def write_report(summary: dict[str, Any], out: Path) -> None:
    (out / "cells").mkdir(exist_ok=True)
    write_json(out / JSON, summary)
    pictures = draw_pictures(summary)
    for stale in set(FILES) - {picture.file for picture in pictures}:
        (out / stale).unlink(missing_ok=True)
    for picture in pictures:
        write_atomically(out / picture.file, picture.png)
    markdown = "\n\n".join(map(_markdown, _blocks(summary, pictures)))
    write_atomically(out / MARKDOWN, f"{markdown}\n".encode())
    page = rendered(
        "comparison.html",
        title=summary["title"],
        lines=[*status_lines(summary), LEGEND],
        groups=[(heading(group), tables_of(group)) for group in summary["groups"]],
        pictures=[(own.caption, data_uri("image/png", own.png)) for own in pictures],
    )
    write_atomically(out / PAGE, page)


def _blocks(summary: dict[str, Any], pictures: list[Picture]) -> Iterator[_Block]:
    yield "h1", summary["title"]
    yield from (("p", line) for line in (*status_lines(summary), LEGEND))
    for group in summary["groups"]:
        yield "h2", heading(group)
        yield from tables_of(group)
    if pictures:
        yield "h2", "Figures"
    yield from pictures


def _escaped(text: str) -> str:
    """Escape text so that Markdown shows it as it is. An underscore inside a word needs none."""
    special = r"[\\`*\[\]<>|&#~$!]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|(?<=www)\."
    return re.sub(special, r"\\\g<0>", printable(text))


def _markdown(block: _Block) -> str:
    if isinstance(block, Picture):
        return f"{block.caption}\n\n![{block.caption}]({block.file})"
    if isinstance(block, Table):
        titles, *rows = (f"| {' | '.join(map(_escaped, r))} |" for r in (block.titles, *block.rows))
        rule = "|" + "---|" * block.text_columns + "--:|" * (len(block.titles) - block.text_columns)
        return "\n".join([_escaped(block.caption), "", titles, rule, *rows])
    return {"h1": "# ", "h2": "## ", "p": ""}[block[0]] + _escaped(block[1])
