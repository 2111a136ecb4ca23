"""Writing the report: JSON, Markdown, pictures, and one page that holds it all."""

from base64 import b64encode
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

from boldsam._core.files import write_atomically, write_json
from boldsam._core.text import printable
from boldsam.errors import InputError
from boldsam.grids._figures import FILES, Picture, draw_pictures
from boldsam.grids._tables import (
    LEGEND,
    Table,
    as_markdown_text,
    heading,
    markdown_lines,
    status_lines,
    tables_of,
)

JSON, MARKDOWN, PAGE = "report.json", "report.md", "report.html"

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
    """The report replaces files of these names, so they must be an earlier report's."""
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
    for name, parts in [(MARKDOWN, _markdown(summary, pictures)), (PAGE, _page(summary, pictures))]:
        write_atomically(out / name, ("\n\n".join(parts) + "\n").encode())


def _markdown(summary: dict[str, Any], pictures: list[Picture]) -> Iterator[str]:
    yield f"# {as_markdown_text(summary['title'])}"
    yield from map(as_markdown_text, (*status_lines(summary), LEGEND))
    for group in summary["groups"]:
        yield f"## {as_markdown_text(heading(group))}"
        for table in tables_of(group):
            yield as_markdown_text(table.caption)
            yield "\n".join(markdown_lines(table))
    yield from ["## Figures"] * bool(pictures)
    for picture in pictures:
        yield f"{picture.caption}\n\n![{picture.caption}]({picture.file})"


def _tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{name}{attributes}>{escape(printable(text))}</{name}>"


def _html_table(table: Table) -> str:
    def row(tag: str, cells: list[str]) -> str:
        looks = [' class="text"' * (at < table.text_columns) for at in range(len(cells))]
        return f"<tr>{''.join(map(_tag, [tag] * len(cells), cells, looks))}</tr>"

    rows = "\n".join([row("th", table.titles), *(row("td", cells) for cells in table.rows)])
    return f"{_tag('p', table.caption)}\n<div><table>\n{rows}\n</table></div>"


def _page(summary: dict[str, Any], pictures: list[Picture]) -> Iterator[str]:
    yield (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"{_tag('title', summary['title'])}\n<style>{_STYLE}</style>"
    )
    yield _tag("h1", summary["title"])
    yield from (_tag("p", line) for line in (*status_lines(summary), LEGEND))
    for group in summary["groups"]:
        yield _tag("h2", heading(group))
        yield from map(_html_table, tables_of(group))
    yield from ["<h2>Figures</h2>"] * bool(pictures)
    for picture in pictures:
        source = f"data:image/png;base64,{b64encode(picture.png).decode()}"
        image = f'<img alt="{escape(picture.caption)}" src="{source}">'
        yield f"<figure>{_tag('figcaption', picture.caption)}{image}</figure>"
    yield "</html>"
