"""Writes a C export as a library: a folder for CMake and PlatformIO, or a ZIP for Arduino too."""

import io
import json
import zipfile
from pathlib import Path, PurePosixPath

from boldsam._core import c_text
from boldsam._core.files import write_atomically
from boldsam.engine.c.files import c_files, prefix_of, write_c
from boldsam.engine.format.graph import Graph
from boldsam.inputs.kinds import NO_PREPROCESSING

LIBRARY_MARK = "# Written by `boldsam export`."
_ABOUT = "A trained model, as C."
_PROPERTIES = f"""\
{LIBRARY_MARK}
name={{name}}
version=1.0.0
author=boldsam
maintainer=boldsam
sentence={_ABOUT}
paragraph=Its header describes its input.
category=Data Processing
url=
architectures=*
includes={{name}}.h
"""
_CMAKE = """\
if(ESP_PLATFORM)
  idf_component_register(SRCS {source} INCLUDE_DIRS {folder})
  return()
endif()

cmake_minimum_required(VERSION 3.13)
project({name} C)
add_library({name} STATIC {source})
target_include_directories({name} PUBLIC {folder})
target_compile_features({name} PUBLIC c_std_99)
if(NOT MSVC)
  target_compile_options({name} PRIVATE -O2)
  target_link_libraries({name} PUBLIC m)
endif()
"""
# A folder with any of these is part of a project already.
_OF_A_PROJECT = (
    *("*.c", "*.cc", "*.cpp", "*.ino", "CMakeLists.txt", "Makefile"),
    *("library.json", "library.properties", "platformio.ini"),
)


def _build_files(name: str, source: PurePosixPath) -> dict[str, str]:
    """Return the files by which PlatformIO and CMake build `source` as the library `name`."""
    manifest = {"name": name, "version": "1.0.0", "description": _ABOUT}
    return {
        "library.json": json.dumps(manifest, indent=2) + "\n",
        "CMakeLists.txt": _CMAKE.format(name=name, source=source, folder=source.parent),
    }


def write_folder(graph: Graph, path: Path) -> Path:
    """Write a graph as the C file `path`, and make its folder a library unless it is a project."""
    write_c(graph, path)
    if not {own for pattern in _OF_A_PROJECT for own in path.parent.glob(pattern)} - {path}:
        for place, text in _build_files(prefix_of(path), PurePosixPath(path.name)).items():
            write_atomically(path.parent / place, text.encode())
    return path


def write_library(graph: Graph, path: Path) -> Path:
    """Write a graph as the ZIP `path`, with a sketch for its kind of input."""
    name = prefix_of(path.with_suffix(".c"))
    source, header = c_files(graph, Path(f"{name}.c"))
    title, sketch = (graph.preprocessing or NO_PREPROCESSING).sketch(graph.input_shape)
    files: dict[str, str | bytes] = {
        "library.properties": _PROPERTIES.format(name=name),
        **_build_files(name, PurePosixPath("src", f"{name}.c")),
        f"src/{name}.c": source,
        f"src/{name}.h": header,
        f"examples/{title}/{title}.ino": c_text.renamed(sketch, name) + "\n",
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for at, (place, text) in enumerate(files.items()):
            entry = zipfile.ZipInfo(f"{name}/{place}")  # With no date, so that the bytes repeat.
            entry.external_attr = 0o644 << 16
            # The first file stays readable, since a later export looks for its mark.
            archive.writestr(entry, text, zipfile.ZIP_DEFLATED if at else zipfile.ZIP_STORED)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getvalue())
    return path
