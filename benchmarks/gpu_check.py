"""All that the project wants to know of a GPU, within ten minutes and in one JSON file.

It runs the tests marked `gpu`, and times a ResNet-18 step against Brevitas's.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import torch
import torch.nn.functional as F
import training_peers as peers
from timing import median_ms, ratios, report
from torch import Tensor, nn

import boldsam
from boldsam.optim import BOLD, BOLDSAM

_ROOT = Path(__file__).parent.parent
_SECONDS_FOR_TESTS = 420
_K = 500


def run_tests(selection: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "tests.xml")
        command = [sys.executable, "-m", "pytest", "-q", "-m", selection, f"--junitxml={log}"]
        try:
            status = subprocess.run(command, cwd=_ROOT, timeout=_SECONDS_FOR_TESTS).returncode
        except subprocess.TimeoutExpired:
            return {"ok": False, "error": f"the tests took over {_SECONDS_FOR_TESTS} seconds"}
        cases = list(ElementTree.parse(log).iter("testcase")) if log.exists() else []
    outcomes = {
        f"{case.get('classname')}::{case.get('name')}": next(
            (f"{part.tag}: {part.get('message')}" for part in case if part.get("message")), "passed"
        )
        for case in cases
    }
    passed = list(outcomes.values()).count("passed")
    return {"ok": status == 0 and passed > 0, "passed": passed, "outcomes": outcomes}


def burst(
    model: nn.Module, make: Callable[..., Any], x: Tensor, steps: int, autocast: bool
) -> Callable[[], None]:
    """Several steps and one wait, since a loop queues the next step while the GPU works."""
    optimizer = make(model.to(x.device, memory_format=torch.channels_last))
    y = torch.randint(10, (len(x),), device=x.device)

    def closure() -> Any:
        optimizer.zero_grad()
        with torch.autocast(x.device.type, torch.bfloat16, autocast):
            loss = F.cross_entropy(model(x), y)
        loss.backward()
        return loss

    def work() -> None:
        for _ in range(steps):
            optimizer.step(closure)
        torch.get_device_module(x.device).synchronize()

    return work


def adam(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), fused=True)


def time_steps(options: argparse.Namespace, autocast: bool) -> dict[str, Any]:
    name, x = options.model, torch.randn(options.batch_size, 3, 32, 32, device=options.device)
    rivals = {
        "bold": (boldsam.create_model(name), BOLD),
        "bold-sam": (boldsam.create_model(name), partial(BOLDSAM, k=_K)),
        "brevitas": (peers.brevitas(name), adam),
    }
    bursts = {key: burst(*rival, x, options.steps, autocast) for key, rival in rivals.items()}
    ms = {key: round(span / options.steps, 3) for key, span in median_ms(bursts, 5).items()}
    return {"ms": ms, "ratios": ratios(ms, ("bold", "brevitas"), ("bold-sam", "brevitas"))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries this script itself")
    parser.add_argument("--tests", default="gpu", help="for pytest's -m")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--steps", type=int, default=10, help="in each timed burst")
    parser.add_argument("--out", type=Path)
    options, started = parser.parse_args(), time.monotonic()
    device = torch.device(options.device)
    if device.type == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA device here")
    torch.manual_seed(0)
    figures = {"tests": run_tests(options.tests), "brevitas": version("brevitas")}
    figures |= {"model": options.model, "batch_size": options.batch_size}
    is_ok = figures["tests"]["ok"]
    for precision, autocast in [("float32", False), ("bfloat16", True)]:
        try:
            figures[precision] = time_steps(options, autocast)
        except Exception as error:  # The rest is worth keeping, where a GPU is hard to come by.
            figures[precision], is_ok = {"error": repr(error)}, False
    report(figures | {"seconds": round(time.monotonic() - started)}, options.out, device)
    sys.exit(not is_ok)


if __name__ == "__main__":
    main()
