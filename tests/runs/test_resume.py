import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import assert_same_run, contents, slow, write_idx
from torch import nn

import boldsam
from boldsam.errors import InputError
from boldsam.recipe.presets import METHODS

SMALL = {"epochs": 3, "width": 16, "train_size": 256, "crop": 1}


def train(out, **settings):
    return boldsam.train(out=out, quiet=True, **settings)


@contextmanager
def interrupted_in_epoch_two():
    modes = [False]

    def interrupt(module, inputs, output):
        if module.training != modes[-1]:
            modes.append(module.training)
        if modes.count(True) == 2:
            raise KeyboardInterrupt

    hook = nn.modules.module.register_module_forward_hook(interrupt)
    with hook, pytest.raises(KeyboardInterrupt):
        yield


@pytest.mark.parametrize(
    "settings",
    [
        *({"method": method} for method in METHODS),
        {"probe": "previous", "k": 40, "k_decay": 0.1, "rho": 0.1},
        {"label_noise": 0.2},
        slow({"model": "resnet-tiny", "width": 32, "label_noise": 0.2, "gradients": "exact"}),
    ],
    ids=str,
)
def test_a_resumed_run_ends_on_the_same_bits(settings):
    with interrupted_in_epoch_two():
        train("broken", **SMALL | settings)
    assert (len(boldsam.Run("broken").history), boldsam.Run("broken").result) == (1, None)
    assert_same_run(train("broken", resume=True), train("whole", **SMALL | settings))


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_process_keeps_its_finished_epochs(stop, trained):
    flags = "--epochs 20 --width 32 --train-size 512 --threads 1 --out broken"
    with subprocess.Popen(
        [sys.executable, "-m", "boldsam", "train", *flags.split()],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(line.startswith("epoch  2/20") for line in process.stderr)
        process.send_signal(getattr(signal, stop))
        rest = process.stderr.read()
    if stop == "SIGINT":
        assert process.returncode == 130 and "Traceback" not in rest
        assert "boldsam train --resume --out broken" in rest
    assert 2 <= len(boldsam.Run("broken").history) < 20
    assert_same_run(train("broken", resume=True), trained(epochs=20, width=32, train_size=512))


def test_another_recipe_or_other_data_is_refused():
    write_idx(Path("idx"))
    with interrupted_in_epoch_two():
        train("run", data="idx", epochs=3, k=5)
    before = contents("run")
    with pytest.raises(InputError, match="another recipe: its k is 5, not 6"):
        train("run", resume=True, k=6)
    os.rename("idx", "moved")
    write_idx(Path("idx"), train=41)
    with pytest.raises(InputError, match="the data is not what run was trained on"):
        train("run", resume=True)
    assert contents("run") == before
    assert train("run", resume=True, data="moved", k=5).result is not None


def test_resuming_a_finished_run_changes_nothing():
    result, before = train("run", **SMALL).result, contents("run")
    assert train("run", resume=True).result == result and contents("run") == before
