"""Compiling and running exports, for the tests of the C back end."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from boldsam._core import c_text
from boldsam.engine.c.files import write_c
from boldsam.engine.c.layerwise import program_for
from boldsam.engine.c.toolchains import run_c, tools_of
from boldsam.inputs.kinds import NO_PREPROCESSING

STRICT = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror")
SANITIZED = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
AVR = ("avr-gcc", "-mmcu=atmega1284p", *STRICT, "-Os")
_ON_AN_AVR = """
#include <avr/interrupt.h>
#include <avr/sleep.h>
#include "model.c"
static uint64_t arena[MODEL_ARENA_BYTES / 8];
static void send(char letter) { while (!(UCSR0A & 1 << UDRE0)) {} UDR0 = letter; }
int main(void) {
    float outputs[MODEL_OUTPUT_SIZE];
    UCSR0B = 1 << TXEN0;
    for (int row = 0; row < COUNT; row++) {
        model_run(inputs + row * MODEL_INPUT_SIZE, outputs, arena);
        for (int at = 0; at < MODEL_OUTPUT_SIZE; at++) {
            send('=');
            for (int shift = 28; shift >= 0; shift -= 4)
                send("0123456789abcdef"[bs_bits(outputs[at]) >> shift & 15]);
            send('\\n');
        }
    }
    cli();
    sleep_mode();
}
"""


def needs(target, *more):
    tools = ("avr-gcc", "simavr") if target == "avr" else tools_of(target)
    absent = [tool for tool in (*tools, *more) if not shutil.which(tool)]
    return pytest.mark.skipif(bool(absent), reason=f"needs {', '.join(absent)}")


TARGETS = [
    pytest.param("host", marks=needs("host")),
    pytest.param("cortex-m4", marks=[needs("cortex-m4"), pytest.mark.slow]),
]


def slow_on(*targets):
    return [pytest.param(target, marks=[needs(target), pytest.mark.slow]) for target in targets]


def run_on_an_avr(x):
    """Return model.c's outputs on a chip whose int has 16 bits, with 16 kB for all its data."""
    headers = "#include <math.h>\n#include <stdint.h>\n"
    Path("main.c").write_text(headers + c_text.array("inputs", x) + _ON_AN_AVR)
    defines = "-DBOLDSAM_WEIGHTS_IN_RAM", f"-DCOUNT={len(x)}"
    subprocess.run([*AVR, *defines, "main.c", "-lm", "-o", "main.elf"], check=True)
    command = "simavr", "-m", "atmega1284p", "-f", "16000000", "main.elf"
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    words = [int(word, 16) for word in re.findall(r"=(\w{8})", done.stdout + done.stderr)]
    return np.array(words, "u4").view("f").reshape(len(x), -1)


def run_graph(graph, x, target="host"):
    """Any warning, and on the host any undefined behaviour, is an error."""
    source, flags = write_c(graph, Path("model.c")), STRICT + SANITIZED * (target == "host")
    x = np.ascontiguousarray(x, (graph.preprocessing or NO_PREPROCESSING).dtype)
    if target == "avr":
        return run_on_an_avr(x).reshape(len(x), *graph.output_shape)
    ran = run_c(source, x, len(program_for(graph).stages), target, flags, sizes=False)
    assert (ran.best == ran.outputs.argmax(axis=1)).all()
    return ran.outputs.reshape(len(x), *graph.output_shape)
