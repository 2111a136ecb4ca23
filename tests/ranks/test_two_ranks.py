"""Two gloo ranks. Starting them is slow, so the scripts beside this file check much at once."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import TORCHRUN, on_two_ranks, rank_environment

import boldsam

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("script", ["optimizers.py", "runs.py"])
def test_both_ranks_pass(script):
    assert on_two_ranks(Path(__file__).with_name(script)).count("checked") == 2


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_killed_rank_ends_the_job_and_it_resumes():
    command = ["-m", "boldsam", "train", "--out", "run", "--json"]
    with subprocess.Popen(
        [sys.executable, *TORCHRUN, *command, "--epochs", "12", "--width", "64"],
        stderr=subprocess.PIPE,
        text=True,
        env=rank_environment(),
    ) as job:
        assert any(line.startswith("epoch  2/12") for line in job.stderr)
        ranks = psutil.Process(job.pid).children()
        next(rank for rank in ranks if rank.environ()["RANK"] == "1").send_signal(signal.SIGKILL)
        job.stderr.read()
    broken = boldsam.Run("run")
    assert job.returncode and broken.result is None and 2 <= len(broken.history) < 12
    assert boldsam.evaluate(broken)["accuracy"] > 0.5
    assert json.loads(on_two_ranks(*command, "--resume"))["accuracy"] > 0.93
    assert boldsam.Run("run").history[:2] == broken.history[:2]
