"""The exported C under the compilers, flags and chips that firmware is built with."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from c_support import AVR, STRICT, needs, run_on_an_avr
from support import random_images, settled

import boldsam
from boldsam import engine
from boldsam.engine.c.files import write_c
from boldsam.engine.c.program import Program
from boldsam.engine.c.toolchains import BOARDS, run_c
from boldsam.engine.format.file import encode
from boldsam.engine.plan.narrow import narrowed
from boldsam.export.saving import graph_of
from boldsam.inputs.images.standardization import Standardization
from boldsam.models.narrowing import narrow_reals

pytestmark = pytest.mark.slow

M4 = BOARDS["cortex-m4"].cpu.split()
FAMILIES = ("separable", "resnet-budget")  # Between them they use every kernel of a convolution.


class Export:
    """A small untrained model as model.c, with inputs and the engine's outputs."""

    def __init__(self, family, side=16, stages="16x1,32x2"):
        shape = (3, side, side)
        model = settled(boldsam.create_model(family, 5, shape, stages=stages), *shape)
        narrow_reals(model)
        own = Standardization([0.4, 0.5, 0.6], [0.2, 0.3, 0.25])
        self.graph = narrowed(graph_of(model, shape, None, own), "int8")
        self.source, self.program = write_c(self.graph, Path("model.c")), Program(self.graph)
        self.images = random_images(3, side, side, 3)
        self.expected = engine.PackedModel(self.graph, None, 1).outputs(self.images)

    def run(self, target, *flags, sizes=False):
        stages = len(self.program.stages)
        ran = run_c(self.source, self.images, stages, target, (*STRICT, *flags), sizes)
        self.assert_right(ran.outputs)
        return ran

    def assert_right(self, outputs):
        is_same = np.isclose(outputs, self.expected, atol=1e-3).all(axis=1)
        assert is_same.sum() >= 2 and self.expected.std(axis=0).max() > 0.01  # A sign may tip.


def outcome(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True, timeout=300)


def assert_builds(*arguments):
    done = outcome(*arguments)
    assert not done.returncode and not done.stderr, done.stderr


@needs("cortex-m4")
@pytest.mark.parametrize("family", FAMILIES)
def test_the_flags_of_arduino_and_of_sdks_cost_little(family):
    export = Export(family)
    usual = export.run("cortex-m4").instructions.sum()
    assert export.run("cortex-m4", "-Os", "-fno-builtin").instructions.sum() < 1.3 * usual


@needs("cortex-m4")
def test_separables_data_in_flash_is_near_its_files_size():
    export = Export("separable", 32, "32x1,80x4,96x2")
    ran = export.run("cortex-m4", sizes=True)
    assert ran.constant_bytes == pytest.approx(export.program.constant_bytes, rel=0.03)
    assert ran.constant_bytes < 1.15 * len(encode(export.graph)) and ran.code_bytes < 8500
    assert ran.instructions.sum(axis=1).max() < 4.2e6


@needs("rv32")
def test_risc_v_gains_from_its_instructions_for_bits():
    export = Export("resnet-budget")
    plain = export.run("rv32").instructions.sum()
    built = ("-march=rv32imc_zbb", "-c", "model.c")
    assert_builds("riscv64-unknown-elf-gcc", *BOARDS["rv32"].cpu.split(), "-O2", *built)
    assert "clz" in outcome("riscv64-unknown-elf-objdump", "-d", "model.o").stdout
    assert export.run("rv32", "-march=rv32imc_zbb").instructions.sum() < plain


@needs("cortex-m4", "clang", "c++")
@pytest.mark.parametrize("family", FAMILIES)
def test_it_is_c99_and_cpp11_to_gcc_and_clang_with_nothing_that_gcc_7_lacks(family):
    source = Export(family).source.read_text()
    assert not re.search(r"pragma|arm_acle|\b__(sxtb16|smlad)\b", source, re.IGNORECASE)
    library = outcome("arm-none-eabi-gcc", "-print-file-name=../../../arm-none-eabi/include")
    for_arm = ["--target=arm-none-eabi", *M4, "-isystem", library.stdout.strip()]
    for compiler in (["cc"], ["clang"], ["arm-none-eabi-gcc", *M4], ["clang", *for_arm]):
        for language in (["-std=c99"], ["-x", "c++", "-std=c++11"]):
            assert_builds(*compiler, *language, *STRICT[1:], "-fsyntax-only", "model.c")
    assert_builds("clang", *for_arm, *STRICT, "-O2", "-c", "model.c")


@needs("avr")
@pytest.mark.parametrize("family", FAMILIES)
def test_an_avr_stops_the_build_unless_the_weights_may_lie_in_ram_and_is_then_right(family):
    export = Export(family, 12, "16x1,24x1")
    assert "copies all weights to RAM" in outcome(*AVR, "-E", "model.c").stderr
    export.assert_right(run_on_an_avr(export.images))
