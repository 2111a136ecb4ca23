"""A run with any of its files damaged gives a result, or one line."""

import json
import shutil
import warnings
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import FIXTURES, mutations

import boldsam
from boldsam.cli._info import _print_run
from boldsam.errors import BoldsamError
from boldsam.nn.tensors import _digest
from boldsam.store import StoredRun, describe

CASES = [
    ("run-v1", "run.json"),
    ("run-v1", "metrics.json"),
    ("run-v1", "checkpoint.safetensors"),
    ("run-v1", "checkpoint.safetensors layout"),
    ("certified-run-v1", "certificate.json"),
    ("posterior-run-v1", "run.json"),
    ("posterior-run-v1", "posterior.safetensors layout"),
    ("unfinished-run-v1", "resume.safetensors layout"),
]


def use(run, digits):
    opened = boldsam.Run(run)
    _print_run(described := describe(StoredRun(run)))
    json.dumps(described, allow_nan=False)
    if opened.certificate:
        opened.check_certificate(data=digits)
    elif opened.result is None:
        boldsam.train(out=run, resume=True, quiet=True, callbacks=[Stop()])
    else:
        boldsam.evaluate(run, digits, draws=1 if "posterior" in opened.recipe else None)


class Stop(boldsam.training.Callback):
    def on_start(self, state):
        raise BoldsamError("far enough")


def spoilt_copies(path, is_layout):
    """A layout is damaged under a checksum that fits, so that the later checks are reached."""
    if not is_layout:
        for content in mutations(path.read_bytes(), 40):
            yield path.write_bytes(content)
        return
    with safe_open(path, "pt") as file:
        header, tensors = file.metadata(), {n: t.clone() for n, t in load_file(path).items()}
    for content in mutations(header["layout"].encode(), 40):
        layout = content.decode(errors="replace")
        yield save_file(
            tensors, path, header | {"layout": layout, "sha256": _digest(layout, tensors)}
        )


@pytest.mark.parametrize(("fixture", "target"), CASES)
def test_a_damaged_run_gives_a_result_or_one_line(fixture, target, capsys):
    run, digits, refused = shutil.copytree(FIXTURES / fixture, Path("run")), boldsam.data.load(), 0
    name, _, part = target.partition(" ")
    for _ in spoilt_copies(run / name, bool(part)):
        try:
            with warnings.catch_warnings(action="ignore"):
                use(run, digits)
        except BoldsamError as error:
            assert "\n" not in str(error)
            refused += "far enough" not in str(error)
        capsys.readouterr()
    assert refused > 20


def test_a_record_cannot_claim_a_model_that_its_weights_lack():
    record = Path(shutil.copytree(FIXTURES / "run-v1", "run"), "run.json")
    content = json.loads(record.read_text())
    content["recipe"]["width"] = 16384
    record.write_text(json.dumps(content))
    with pytest.raises(BoldsamError, match="far larger than the run's weights"):
        boldsam.load("run")
