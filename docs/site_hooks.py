"""What the site adds to the pages: the API reference, and the repository's files that they link to.

The pages are written for a git host, where a link may lead out of docs/. The site copies each such
file under repository/, and points the link there.
"""

import inspect
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

import boldsam

ROOT = Path(__file__).parents[1]
COPIES = "repository/"
LOCAL_LINK = re.compile(r"(?<=\]\()(?!\w+:|#)[^)#\s]+")


def api_pages() -> Iterator[tuple[str, str]]:
    """Each public module's name, and its page."""
    modules = [name for name in boldsam.__all__ if inspect.ismodule(getattr(boldsam, name))]
    members = [name for name in boldsam.__all__ if name not in modules]
    yield "boldsam", api_page("boldsam", members)
    for name in sorted({*modules, "errors"}):
        yield f"boldsam.{name}", api_page(f"boldsam.{name}", getattr(boldsam, name).__all__)


def api_page(module: str, members: list[str]) -> str:
    return f"::: {module}\n    options:\n      members: {members}\n"


def on_config(config: MkDocsConfig) -> None:
    config.nav.append({"Python API": [{name: f"api/{name}.md"} for name, _ in api_pages()]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = list(files.documentation_pages())
    for page in pages:  # A copied page joins the list, since it has links too.
        for link in LOCAL_LINK.findall(page.content_string):
            path = linked_path(page, link)
            is_new = site_path(path) not in files.src_uris
            if is_new and not path.startswith("docs/") and (ROOT / path).is_file():
                copy = File.generated(config, site_path(path), abs_src_path=str(ROOT / path))
                copy.inclusion = InclusionLevel.NOT_IN_NAV
                files.append(copy)
                if copy.is_documentation_page():
                    pages.append(copy)
    for name, page in api_pages():
        files.append(File.generated(config, f"api/{name}.md", content=page))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    def in_site(link: re.Match[str]) -> str:
        target = site_path(linked_path(page.file, link[0]))
        return posixpath.relpath(target, posixpath.dirname(page.file.src_uri) or ".")

    return LOCAL_LINK.sub(in_site, markdown)


def linked_path(page: File, link: str) -> str:
    """Where a page's link leads, from the repository's root."""
    uri = page.src_uri
    path = uri.removeprefix(COPIES) if uri.startswith(COPIES) else f"docs/{uri}"
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), link))


def site_path(path: str) -> str:
    return path.removeprefix("docs/") if path.startswith("docs/") else COPIES + path
