import json
import os
import platform
import shutil
from pathlib import Path

import pytest
from PIL import Image
from safetensors.numpy import load_file
from support import FIXTURES, contents, python, slow, write_idx

TINY = "train --epochs 1 --width 8 --quiet"


@pytest.mark.draws
@pytest.mark.parametrize(
    ("flags", "epochs", "least"), [slow("", 40, 0.96), ("--epochs 3 --width 64", 3, 0.7)]
)
def test_it_learns_digits_by_default_and_shows_its_progress(cli, flags, epochs, least):
    trained = cli(f"train {flags} --json")
    result = json.loads(trained.out)
    assert trained.status == 0 and result["accuracy"] >= least
    assert f"epoch {epochs}/{epochs}" in trained.err and "left" in trained.err
    with Image.open(Path(result["run"], "metrics.png")) as plot:
        assert plot.width > 3 * plot.height and len(plot.getcolors(1 << 24)) > 100
    evaluated = json.loads(cli(f"evaluate {result['run']} --json").out)
    assert all(evaluated[key] == result[key] for key in ("accuracy", "nll", "ece"))
    assert f"test accuracy {result['accuracy']:.2%}" in cli(f"evaluate {result['run']}").out


def test_info_gives_the_true_sizes(cli):
    run = shutil.copytree(FIXTURES / "run-v1", Path("[bold]run"))
    info, checkpoint = json.loads(cli(f"info {run} --json").out), run / "checkpoint.safetensors"
    assert (info["bits"], info["bytes"]) == (64 * 16 + 16 * 16, checkpoint.stat().st_size)
    stored = sum(tensor.nbytes for tensor in load_file(checkpoint).values())
    assert sum(layer["bytes"] for layer in info["layers"]) == stored
    assert all(text in cli(f"info {run}").out for text in ("[bold]run", "1,280 bits", "linear2"))


@pytest.mark.parametrize(
    "recipe",
    [
        "method = 'bold'\nbatch_size = 32\nlr = 0.25\nepochs = 9\nseed = 4\n",
        "\ufeff# mine\r\nMethod = 'BOLD'\r\n\r\nbatch-size = '32'\r\nlr = 25e-2\r\nseed = 4.0",
    ],
    ids=["clean", "as typed"],
)
def test_flags_override_a_recipe_file(cli, recipe):
    Path("recipe.toml").write_bytes(recipe.encode())
    used = json.loads(cli(f"{TINY} --config recipe.toml --set seed=7 --json").out)["recipe"]
    expected = {"method": "bold", "batch_size": 32, "lr": 0.25, "epochs": 1, "seed": 7}
    assert expected.items() <= used.items()


def test_ctrl_c_says_how_to_go_on(cli, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("boldsam.training.loop.take_step", interrupt)
    status, _, err = cli(f"{TINY} --out broken")
    assert status == 130 and "boldsam train --resume --out broken" in err


def test_a_setting_that_the_method_ignores_gets_a_warning(cli):
    assert cli(f"{TINY} --method bold --k 5").err == "warning: mlp with bold does not use k\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --model resnet81", "did you mean 'resnet18'"),
        ("train --method boldsam", "did you mean 'bold-sam'"),
        ("train --data cifar1o", "did you mean 'cifar10'"),
        ("train --data some/where", "no data at some/where"),
        ("train --data cut", "is cut short"),
        ("train --k 1000000 --out kept --overwrite", "k = 1000000 is above the model's 81920"),
        ("train --k 1.5", "k must be a count"),
        ("train --config misspelt.toml", "misspelt.toml: unknown recipe key 'epoch': did you"),
        ("train --config broken.toml", "broken.toml is not valid TOML"),
        ("train --config absent.toml", "cannot read the recipe absent.toml"),
        ("train --set lr", "--set takes KEY=VALUE"),
        ("train --set lr=0,1", "lr must be a number"),
        ("train --epochs 2 --set epochs=3", "epochs has one value as a flag"),
        ("train --epochs many", "--epochs"),
        ("train --label-noise 20", "label_noise must be a number from 0 to 1"),
        ("train --set device=abacus", "'abacus' is not available"),
        ("train --set validation=0.9999", "at least two examples"),
        ("train --quiet --set real_lr=1e37", "not finite"),
        ("train --out kept", "a run already exists at kept"),
        ("train --out kept --resume --seed 9", "another recipe: its seed is 0, not 9"),
        ("train --out broken.toml", "cannot write to broken.toml"),
        ("train --resume", "--out"),
        ("evaluate nowhere", "no run at nowhere"),
        ("evaluate kept --data whole", "takes uint8 images of shape [n, 8, 8, 1]"),
        ("info cut", "no run at cut"),
        ("trian", "No such command"),
    ],
)
def test_a_mistake_gets_one_line_and_harms_nothing(cli, line, message):
    shutil.copytree(FIXTURES / "unfinished-run-v1", "kept")
    write_idx(Path("whole"))
    os.truncate(shutil.copytree("whole", Path("cut")) / "t10k-images-idx3-ubyte.gz", 99)
    Path("misspelt.toml").write_text("epoch = 3")
    Path("broken.toml").write_text("method = bold")
    status, out, err = cli(line)
    assert status != 0 and not out
    assert err.startswith("error: ") and err.count("\n") == 1 and message in err
    assert contents("kept") == contents(FIXTURES / "unfinished-run-v1")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_the_command_reuses_a_large_block_without_faulting_it_in_again():
    script = """
import contextlib, resource, boldsam.cli
with contextlib.suppress(SystemExit):
    boldsam.cli.main(["train", "--set", "unreadable"])
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * (64 << 20)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    assert int(python("-c", script)) < 16


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --unlabelled a --unlabelled=b", "--unlabelled is given twice, as a and as b"),
        ("train --config a --config b", "--config is given twice"),
        ("train --set lr=1 --set LR=2", "--set lr is given twice"),
        ("evaluate run --ood a --ood b", "--ood is given twice"),
        ("compare quick --data digits=a --data digits=b", "--data digits is given twice"),
        ("evaluate run --ood a --ood a", "no run at run"),
    ],
)
def test_no_value_of_a_repeated_flag_is_dropped(cli, line, message):
    done = cli(line)
    assert done.status == 1 and message in done.err
