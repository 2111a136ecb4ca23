"""`boldsam check` on integer models, of which it demands every bit."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from c_support import needs
from integer_cases import family
from stream_cases import SAMPLES, SOUND, whole_listener

from boldsam.engine.c.check import compared
from boldsam.engine.c.files import write_c
from boldsam.errors import InputError

pytestmark = needs("host")


def test_check_fails_on_one_wrong_bit_and_on_no_examples(cli):
    _, graph, raw = family("mlp")
    source = write_c(replace(graph, classes=tuple("01234")), Path("model.c"))
    np.savez(
        "data.npz", x_train=raw, y_train=np.arange(16) % 5, x_test=raw, y_test=np.arange(16) % 5
    )
    right = cli("check model.c --data data.npz")
    assert right.status == 0 and "for 16 of 16 inputs, to the bit" in right.out
    source.write_text(source.read_text().replace("(size >> 1);", "(size >> 1) + (count == 1);"))
    wrong = cli("check model.c --data data.npz --json")
    assert wrong.status == 1 and json.loads(wrong.out)["agreement"] == 0
    with pytest.raises(InputError, match="no example to check"):
        compared(source, graph, raw[:0], "host")


@pytest.mark.slow
def test_check_says_so_if_a_stream_has_no_event_and_still_compares_its_answers(cli):
    graph = replace(whole_listener(), events=whole_listener().events | {"threshold": 1e9})
    source = write_c(graph, Path("model.c"))
    soundfile.write("room.wav", SAMPLES, SOUND.rate)
    quiet = cli("check model.c --data room.wav --examples 1")
    assert quiet.status == 0 and "so none was compared" in quiet.out
    assert re.search(r"([1-9]\d*) of \1 answers are the same to the bit", quiet.out)
    # This spoils the stream's outputs alone.
    shown = "MODEL_OUTPUT_EXPONENT, stream->outputs"
    source.write_text(source.read_text().replace(shown, f"1 + {shown}"))
    assert cli("check model.c --data room.wav").status == 1


def test_train_keeps_to_the_instructions_of_the_target_that_it_is_given(cli):
    def least(target):
        error = cli(f"train --budget 9kB --model mlp --instructions 1 --target {target}").err
        return int(re.search(rf"on {target}: pass --instructions (\d+)", error)[1])

    assert least("cortex-m4") < least("cortex-m0")
