"""The export as a library for Arduino, PlatformIO and CMake."""

import json
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from c_support import STRICT, needs
from support import ROOT, contents

from boldsam import engine
from boldsam.engine.exporting import export_file
from boldsam.errors import InputError

FIXTURES, STAND_INS = ROOT / "tests" / "fixtures", ROOT / "tests" / "cli" / "arduino"
PHOTO, LOG = (FIXTURES / "v4" / f"{name}.safetensors" for name in ("photo", "log"))


def unpacked(model):
    with zipfile.ZipFile(export_file(model, Path("my-net.zip"), "arduino", None)) as archive:
        archive.extractall()
        return archive.namelist()


def printed(title, given):
    path = Path(f"my_net/examples/{title}/{title}.ino")
    sketch = ["-include", "Arduino.h", "-x", "c++", path]
    build = ["c++", *STRICT[1:], f"-I{STAND_INS}", "-Imy_net/src", "-include", "my_net.c", *sketch]
    path.write_text(path.read_text() + "int main() { for (setup();;) loop(); }\n")
    subprocess.run([*build, "-o", "sketch"], check=True)
    return subprocess.check_output("./sketch", input=given).decode().splitlines()


def test_the_zip_holds_the_plain_export_and_a_sketch_for_its_kind_of_input():
    for model, title in [(LOG, "numbers"), (PHOTO, "look")]:
        assert f"my_net/examples/{title}/{title}.ino" in unpacked(model)
    source = export_file(PHOTO, Path("my_net.c"), None, None)
    assert Path("my_net/src/my_net.c").read_bytes() == source.read_bytes()
    assert "\nname=my_net\n" in Path("my_net/library.properties").read_text()
    assert json.loads(Path("my_net/library.json").read_text())["name"] == "my_net"


def test_a_plain_export_makes_its_folder_a_library_unless_that_is_a_project():
    export_file(PHOTO, Path("lib/my-net.c"), None, None)
    assert json.loads(Path("lib/library.json").read_text())["name"] == "my_net"
    assert "add_library(my_net STATIC my-net.c)" in Path("lib/CMakeLists.txt").read_text()
    for at, own in enumerate(["CMakeLists.txt", "main.c"]):
        (folder := Path(f"project{at}")).mkdir()
        (folder / own).write_text("mine")
        export_file(PHOTO, folder / "model.c", None, None)
        assert contents(folder).keys() == {own, "model.c", "model.h"}
        assert (folder / own).read_text() == "mine"


@pytest.mark.slow
@needs("host", "cmake", "make")
def test_a_cmake_project_links_a_plain_export():
    export_file(PHOTO, Path("pets/pets.c"), None, None)
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "pets.h"\nint main(void) { puts(pets_classes[0]); }\n'
    )
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(own C)\nadd_subdirectory(pets)\n"
        "add_executable(own main.c)\ntarget_link_libraries(own pets)\n"
    )
    for command in ("cmake -B build", "cmake --build build"):
        subprocess.run(command.split(), check=True, capture_output=True)
    assert subprocess.check_output("build/own", text=True) == f"{engine.load(PHOTO).classes[0]}\n"


def test_the_sketch_for_sound_is_the_examples_own():
    unpacked(FIXTURES / "v3" / "sound.safetensors")
    example = (ROOT / "examples/device/listen/listen.ino").read_text().partition("#include")[2]
    sketch = Path("my_net/examples/listen/listen.ino").read_text().partition("#include")[2]
    assert sketch.lower() == example.lower().replace("model", "my_net")


def test_only_an_exports_own_zip_is_replaced():
    with zipfile.ZipFile("mine.zip", "w") as archive:
        archive.writestr("mine/library.properties", "name=mine")
    with pytest.raises(InputError, match="would be lost"):
        export_file(PHOTO, Path("mine.zip"), "arduino", None)
    with pytest.raises(InputError, match=r"name it model\.zip"):
        export_file(PHOTO, Path("model.c"), "arduino", None)


@pytest.mark.slow
@needs("host", "c++")
def test_the_cameras_sketch_names_what_it_sees():
    unpacked(PHOTO)
    words, model = np.array([0, 0xF800, 0x07E0, 0x001F, 0xFFFF], ">u2"), engine.load(PHOTO)
    colours = 255 * (words[:, None] & [0xF800, 0x07E0, 0x001F] > 0)
    images = np.tile(colours[:, None, None].astype("u1"), (1, 120, 160, 1))
    with pytest.warns(UserWarning):
        expected = [model.classes[at] for at in model.outputs(images).argmax(axis=1)]
    assert printed("look", words.repeat(120 * 160).tobytes()) == expected


@pytest.mark.slow
@needs("host", "c++", "cmake", "make")
def test_the_sketch_for_numbers_answers_and_cmake_builds_the_library():
    unpacked(LOG)
    model = engine.load(LOG)
    x = np.random.default_rng(0).normal(size=(6, *model.input_shape)).round(2).astype("f")
    lines = "".join(", ".join(map(str, row)) + "\r\n" for row in x.reshape(-1, x.shape[-1]))
    expected = [model.classes[at] for at in model.outputs(x).argmax(axis=1)]
    assert printed("numbers", lines.encode()) == expected
    for command in ("cmake -S my_net -B build", "cmake --build build"):
        subprocess.run(command.split(), check=True, capture_output=True)
    assert Path("build/libmy_net.a").exists()
