"""What a GPU, Apple's GPU, Windows or a pipe would do to a run, simulated on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import FIXTURES
from torch import nn
from torch.backends import cudnn
from torch.overrides import TorchFunctionMode

import boldsam
from boldsam.cli import main
from boldsam.errors import InputError, TrainingError
from boldsam.nn.outputs import full_precision

SMALL = {"epochs": 2, "width": 8, "train_size": 128, "quiet": True}


def switches():
    return cudnn.allow_tf32, torch.get_float32_matmul_precision(), cudnn.conv.fp32_precision


@pytest.fixture
def rough_floats():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("settings", [{"holdout": 0.2}, {"posterior": "bernoulli", "draws": 2}])
def test_training_is_deterministic_and_every_score_has_full_precision(settings, rough_floats):
    before, training, scoring = switches(), set(), set()

    def note(module, inputs):
        if isinstance(module, nn.Flatten) and not torch.compiler.is_exporting():
            training.add(cudnn.deterministic) if module.training else scoring.add(switches())

    with nn.modules.module.register_module_forward_pre_hook(note):
        run = boldsam.train(**SMALL, **settings)
        boldsam.evaluate(run, sharpness=True, bit_flips=True, examples=20)
        run.sharpness([1], "greedy", examples=20)
        if "holdout" in settings:
            run.certify()
    assert (training, scoring) == ({True}, {(False, "highest", "ieee")})
    assert switches() == before == (True, "high", "tf32") and not cudnn.deterministic


def test_precision_that_was_set_in_torchs_newer_way_comes_back():
    products = cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul
    with full_precision():  # Only to undo the next lines.
        for product, value in zip(products, wanted := ["ieee", "tf32", "tf32"], strict=True):
            product.fp32_precision = value
        boldsam.evaluate(FIXTURES / "run-v1")
        assert [product.fp32_precision for product in products] == wanted


@pytest.mark.parametrize("allow_tf32", [False, True])
def test_an_export_works_with_the_older_and_newer_switches_at_odds(allow_tf32):
    with full_precision():  # Only to undo the next lines.
        cudnn.allow_tf32 = allow_tf32
        cudnn.conv.fp32_precision = odd = "ieee" if allow_tf32 else "tf32"
        boldsam.export.save(boldsam.nn.BoolLinear(4, 2), "packed", torch.ones(1, 4))
        assert cudnn.conv.fp32_precision == odd
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision
        assert cudnn.allow_tf32 == allow_tf32


def test_an_export_leaves_full_precision_on():
    with full_precision():
        boldsam.export.save(boldsam.nn.BoolLinear(4, 2), "packed", torch.ones(1, 4))
        assert switches() == (False, "highest", "ieee")


def test_a_run_on_the_cpu_seeds_no_gpu(monkeypatch):
    seeded = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded.append)
    dataset = torch.utils.data.TensorDataset(torch.randn(40, 3), torch.arange(40) % 2)
    boldsam.load(boldsam.train(data=dataset, epochs=1, width=8, device="cpu", quiet=True))
    assert seeded == []
    torch.manual_seed(5)
    assert seeded == [5]


class AsOnApple(TorchFunctionMode):
    """No `take`, and no float64 before `.cpu()`."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        assert function not in (torch.take, torch.Tensor.take)
        if function is torch.Tensor.double:
            assert getattr(arguments[0], "is_home", False)
        result = function(*arguments, **options or {})
        if function is torch.cat and all(hasattr(part, "is_home") for part in arguments[0]):
            result.is_home = True
        if function is torch.Tensor.cpu:
            result = result.clone()
            result.is_home = True
        return result


def test_a_run_needs_neither_take_nor_float64_on_its_device():
    with AsOnApple():
        run = boldsam.train(**SMALL, kernels=False, holdout=0.2, k=5)
        assert run.certify(fault_rates=0.01, draws=50)["bound"] <= 1


def hold_open(monkeypatch, name):
    replace = Path.replace

    def refusing(source, target):
        if target.name == name:
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)


def test_a_viewer_that_holds_the_plot_does_not_end_training(monkeypatch):
    hold_open(monkeypatch, "metrics.png")
    with pytest.warns(UserWarning, match="metrics.png is open elsewhere"):
        assert boldsam.train(**SMALL).result is not None


def test_one_that_holds_the_metrics_costs_no_epoch(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="close any program"):
        hold_open(patch, "metrics.json")
        boldsam.train(**SMALL, out="run")
    monkeypatch.setattr("boldsam.training.loop.Trainer._epoch", None)
    assert len(boldsam.train(out="run", resume=True, quiet=True).history) == 2


def command(*arguments, **options):
    line = [sys.executable, "-m", "boldsam", *map(str, arguments)]
    return subprocess.run(line, stderr=subprocess.PIPE, **options)


@pytest.mark.parametrize("name", ["evaluate", "sharpness", "train"])
def test_a_code_page_that_lacks_a_letter_is_no_crash(name):
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = command(name, "--help", env=narrow, stdout=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"") and b"--json" in done.stdout


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_ends_the_command_quietly(flags):
    reader, writer = os.pipe()
    os.close(reader)
    done = command("info", FIXTURES / "packed-v1.safetensors", *flags, stdout=writer)
    os.close(writer)
    assert done.returncode != 0 and done.stderr == b""


def test_certify_under_torchrun_is_refused(monkeypatch, capsys):
    launched = {"RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}
    for name, value in launched.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(SystemExit):
        main(["certify", "--out", "run"])
    assert "certify runs in one process" in capsys.readouterr().err and not Path("run").exists()


def test_a_fresh_float_model_after_a_converted_run_gets_the_mend():
    run = boldsam.Run(FIXTURES / "converted-run-v1")
    with pytest.raises(InputError, match=r"pass its factory as model=.*boldsam\.convert first"):
        run.export("model.safetensors", model=nn.Linear(2, 2))
