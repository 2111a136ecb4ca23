"""What llvm-mca expects of the engine's inner loops on Arm. These are estimates, and no timings."""

import re
import subprocess
from functools import partial
from pathlib import Path

import llvmlite.binding as llvm
from timing import report

from boldsam._core.jit import optimised, target_machine
from boldsam.engine.format.file import read
from boldsam.engine.llvm.binary import BinaryConvolution
from boldsam.engine.llvm.lowering import Lowering
from boldsam.engine.llvm.stage import Stage
from boldsam.engine.llvm.targets import TARGETS

MODEL = Path(__file__).parent.parent / "results/models/cifar10.safetensors"
_SIGNS_A_COUNT = 128


def multiply_adds_a_cycle(stage: Stage, cpu: str) -> float:
    machine = target_machine("aarch64-linux-gnu", cpu, "+neon")
    text = machine.emit_assembly(optimised(partial(stage.emit, name="stage"), machine))
    blocks = re.split(r"^(?:\.LBB|\t(?:b\.|cbn?z|tbn?z)).*", text, flags=re.MULTILINE)
    loop = max(blocks, key=lambda block: block.count("\tcnt\t"))
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={cpu}", "-iterations=100"]
    printed = subprocess.run(command, input=loop, text=True, capture_output=True, check=True).stdout
    cycles = int(re.findall(r"Total Cycles:\s+(\d+)", printed)[0]) / 100
    return round(_SIGNS_A_COUNT * loop.count("\tcnt\t") / cycles, 1)


if __name__ == "__main__":
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    figures: dict[str, dict[str, float]] = {}
    for target in (target for target in TARGETS if target.name in ("neon", "portable")):
        stages = [bound.stage for bound in Lowering(read(MODEL), target).stages]
        stage = next(own for own in stages if isinstance(own.source, BinaryConvolution))
        estimates = {cpu: multiply_adds_a_cycle(stage, cpu) for cpu in ("cortex-a72", "cortex-a76")}
        figures[f"{target.name} BinaryConvolution"] = estimates
    report({"multiply-adds a cycle": figures}, Path(__file__).with_name("arm-loops.json"))
