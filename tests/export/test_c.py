"""Whole models as C: against torch and the engine, and as a user's build takes them."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from c_support import STRICT, TARGETS, needs, run_graph
from operation_cases import BINARY, CASES, IMAGE
from support import ROOT, assert_computes, random_images, settled, signs, slow
from torch import nn

import boldsam
from boldsam import engine
from boldsam.engine.c.program import Program
from boldsam.engine.c.toolchains import run_c
from boldsam.engine.exporting import export_file
from boldsam.engine.format.file import read
from boldsam.engine.plan.narrow import narrowed
from boldsam.errors import InputError
from boldsam.export import save
from boldsam.export.saving import graph_of
from boldsam.inputs.images.standardization import Standardization
from boldsam.models import MODELS
from boldsam.nn import BoolLinear

pytestmark = needs("host")

BEST = ROOT / "results" / "models" / "cifar10.safetensors"
NOT_IN_C = {"attention": "matmul", "encoder": "matmul", "norms": "layer_norm"}
QUICK = ("mlp", "resnet-budget", "resnet-1d", "squeeze and excite", "pools", "strided")


def cases(names):
    return [name if name in QUICK else slow(name) for name in names]


def compiled(*arguments):
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", cases(name for name in MODELS if name != "vit"))
def test_every_model_but_vit_gives_torchs_outputs(name):
    shape = (40, 3) if name == "resnet-1d" else (3, 14, 11)
    model = settled(boldsam.create_model(name, 7, shape, width=12), *shape)
    x = torch.randn(30, *shape)
    assert_computes(run_graph(graph_of(model, shape), x.numpy()), model, x)


@pytest.mark.parametrize("name", cases(name for name in CASES if name not in NOT_IN_C))
def test_an_operation_gives_torchs_result(name):
    shape, build = CASES[name]
    model, x = settled(build(), *shape), 2 * torch.randn(5, *shape)
    found = run_graph(graph_of(model, shape), x.numpy())
    np.testing.assert_allclose(found, model(x).detach(), rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("name", cases(BINARY))
def test_a_binary_layer_gives_torchs_counts_exactly(name):
    model, x = BINARY[name]().eval(), signs(5, *IMAGE) * torch.randint(3, (5, *IMAGE))
    assert np.array_equal(run_graph(graph_of(model, IMAGE), x.numpy()), model(x).detach())


@pytest.mark.parametrize("name", NOT_IN_C)
def test_what_c_lacks_is_named_and_nothing_is_written(name):
    shape, build = CASES[name]
    with pytest.raises(InputError, match=f"to C, which has no {NOT_IN_C[name]}"):
        save(build().eval(), "model.c", torch.zeros(1, *shape))
    assert not list(Path().glob("model.*"))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("reals", ["int8", "protected"])
def test_narrow_reals_give_the_engines_outputs_for_raw_pixels(reals, target):
    model = settled(boldsam.create_model("resnet-budget", 5, (3, 9, 12), width=12), 3, 9, 12)
    own = Standardization([0.4, 0.5, 0.6], [0.2, 0.3, 0.25])
    graph = narrowed(graph_of(model, (3, 9, 12), None, own), reals)
    images = random_images(12, 9, 12, 3)
    expected = engine.PackedModel(graph, None, 1).outputs(images)
    is_same = np.isclose(run_graph(graph, images, target), expected, atol=1e-3).all(axis=1)
    assert is_same.sum() >= 10 and expected.std(axis=0).max() > 0.01  # Rounding may tip a sign.


def test_protected_values_are_mended_in_flash():
    model, x = settled(nn.Linear(6, 4), 6), np.random.default_rng(0).normal(size=(3, 6)).astype("f")
    source = save(model, "model.c", x, reals="protected")
    clean = run_c(source, x, 1, "host").outputs

    def struck(array):
        octets = np.array(re.findall(r"\d+", array[2]), int)
        return array[1] + ",".join(map(str, octets ^ 0x10)) + "}"  # Three bits of each 24.

    arrays = r"(const uint8_t \w+\d\[\d+\] = \{)([^}]*)\}"
    text, count = re.subn(arrays, struck, source.read_text())
    source.write_text(text)
    assert count >= 2 and (run_c(source, x, 1, "host").outputs == clean).all()
    np.testing.assert_allclose(clean, model(torch.tensor(x)).detach(), atol=0.05)


@needs("host", "c++")
def test_two_models_link_into_one_cpp_program_and_names_stay_text():
    names = ['*/ "a" \\', "??/\n#error é", "%s"]
    x, layers = torch.tensor([[1.0, -2, 3]]), [BoolLinear(3, 3).eval(), nn.Linear(3, 2)]
    save(layers[0], "first.c", x, classes=names)
    save(layers[1], "my-second.c", x)
    Path("main.cpp").write_text(
        '#include <stdio.h>\n#include "first.h"\n#include "my-second.h"\n'
        "static uint64_t arena[(FIRST_ARENA_BYTES + MY_SECOND_ARENA_BYTES) / 8];\n"
        "int main() { float x[] = {1, -2, 3}, out[3];\n"
        'for (int at = 0; at < 3; at++) printf("%s|", first_classes[at]);\n'
        'printf("%d|", first_run(x, out, arena)); printf("%d", my_second_run(x, out, arena)); }\n'
    )
    compiled("cc", *STRICT, "-c", "first.c")
    compiled("c++", *STRICT[1:], "first.o", "main.cpp", "-x", "c++", "my-second.c", "-o", "both")
    best = [str(layer(x).argmax().item()) for layer in layers]
    assert compiled("./both").split("|") == [*names, *best]


@needs("host", "c++", "nm")
def test_the_source_is_cpp_too_and_has_no_state_and_no_heap():
    export_file(BEST, Path("model.c"), None, None)
    compiled("c++", *STRICT[1:], "-fsyntax-only", "-x", "c++", "model.c")
    compiled("cc", *STRICT, "-fno-pic", "-fno-stack-protector", "-c", "model.c")
    symbols = [line.split()[-2:] for line in compiled("nm", "model.o").splitlines()]
    assert {kind for kind, _ in symbols} <= set("TtRrU")
    assert {name for kind, name in symbols if kind == "U"} <= {"memcpy", "memset", "fmaf"}
    public = {name for kind, name in symbols if kind in "TR"}
    assert public == {"model_run", "model_run_int", "model_classes"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target", "most"),
    [
        pytest.param("cifar10", "cortex-m4", 8e6, marks=needs("cortex-m4")),
        pytest.param("cifar10-fast", "cortex-m4", 7e6, marks=needs("cortex-m4")),
        pytest.param("cifar10-fast", "cortex-m0", 20e6, marks=needs("cortex-m0")),
        pytest.param("cifar10-fast", "rv32", 20e6, marks=needs("rv32")),
    ],
)
def test_a_committed_model_fits_a_chip(name, target, most):
    source = export_file(file := BEST.with_stem(name), Path("model.c"), None, None)
    ramps = np.add.outer(np.arange(32), np.arange(32))[..., None] * np.array([[[[1, 2, 3]]]])
    images, program = ramps.astype(np.uint8), Program(read(file))
    ran = run_c(source, images, len(program.stages), target, STRICT)
    assert np.array_equal(ran.outputs, engine.load(file).outputs(images))
    assert 5e6 < ran.instructions.sum() < most  # It follows the image, and the compiler.
    assert program.arena_bytes + ran.stack_bytes <= 30_000 and ran.code_bytes <= 16_000
    assert ran.constant_bytes == pytest.approx(program.constant_bytes, rel=0.01)


@pytest.mark.parametrize(
    ("name", "message"),
    [("3d.c", "start it with a letter"), ("model.h", "name it model.c"), ("own.c", "be lost")],
)
def test_a_name_that_c_cannot_have_is_refused(name, message):
    Path("own.h").write_text("mine")
    with pytest.raises(InputError, match=message):
        save(nn.Linear(2, 2), name, torch.zeros(1, 2))
    assert Path("own.h").read_text() == "mine" and not Path(name).exists()
