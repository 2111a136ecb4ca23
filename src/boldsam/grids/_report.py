"""Write a comparison's report: JSON, Markdown, pictures, and one HTML page that holds it all."""

import re
from base64 import b64encode
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

from boldsam._core.files import write_atomically, write_json
from boldsam._core.text import printable
from boldsam.errors import InputError
from boldsam.grids._figures import FILES, Picture, draw_pictures
from boldsam.grids._tables import LEGEND, Table, heading, status_lines, tables_of

JSON, MARKDOWN, PAGE = "report.json", "report.md", "report.html"
_Block = tuple[str, str] | Table | Picture  # Text comes with its HTML tag.

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
"""
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem;
       color: #1a1a1a; background: #fff; overflow-wrap: anywhere }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #ddd; text-align: right }
td { white-space: nowrap }
.text { text-align: left }
figure { margin: 2rem 0 }
img { max-width: 100% }
"""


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
    blocks = list(_blocks(summary, pictures))
    head = f"{_HEAD}{_tag('title', summary['title'])}\n<style>{_STYLE}</style>"
    texts = {MARKDOWN: [*map(_markdown, blocks)], PAGE: [head, *map(_html, blocks), "</html>"]}
    for name, parts in texts.items():
        write_atomically(out / name, ("\n\n".join(parts) + "\n").encode())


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


def _tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{name}{attributes}>{escape(printable(text))}</{name}>"


def _html(block: _Block) -> str:
    if isinstance(block, Picture):
        source = f"data:image/png;base64,{b64encode(block.png).decode()}"
        image = f'<img alt="{escape(block.caption)}" src="{source}">'
        return f"<figure>{_tag('figcaption', block.caption)}{image}</figure>"
    if isinstance(block, Table):
        looks = [' class="text"' * (at < block.text_columns) for at in range(len(block.titles))]
        rows = "\n".join(
            f"<tr>{''.join(map(_tag, [tag] * len(cells), cells, looks))}</tr>"
            for tag, cells in [("th", block.titles), *(("td", cells) for cells in block.rows)]
        )
        return f"{_tag('p', block.caption)}\n<div><table>\n{rows}\n</table></div>"
    return _tag(*block)
