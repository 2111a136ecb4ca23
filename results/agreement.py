"""Compare a run's test predictions in torch and on each of the engine's kernels.

    python results/agreement.py RUN DATA > results/agreement.json

Where outputs differ, it looks for the cause: the input of a sign that rounding could tip.
"""

import json
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import boldsam
from boldsam.store import describe_environment

ROUNDING = 1e-3


@torch.no_grad()
def logits_and_margins(model: nn.Module, x: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """An example's margin is the least distance from 0 of any value whose sign is taken."""
    margins: list[Tensor] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, a: margins.append(a[0].abs().flatten(1).amin(1)))
        for layer in model.modules()
        if getattr(layer, "binarize_input", False)
    ]
    logits = model(x)
    for hook in hooks:
        hook.remove()
    return logits.numpy(), torch.stack(margins).amin(0).numpy()


def compare(found: np.ndarray, expected: np.ndarray, margins: np.ndarray) -> dict[str, Any]:
    moved = np.abs(found - expected).max(axis=1) > ROUNDING
    return {
        "same class": int((found.argmax(axis=1) == expected.argmax(axis=1)).sum()),
        f"a logit differs by over {ROUNDING}": int(moved.sum()),
        "largest margin among those": float(margins[moved].max(initial=0)),
    }


def main(folder: str, source: str) -> None:
    run, images = boldsam.Run(folder), boldsam.data.load(source).test.inputs
    model, x = boldsam.load(run), run.preprocess(images)
    parts = zip(*(logits_and_margins(model, batch) for batch in x.split(250)), strict=True)
    expected, margins = map(np.concatenate, parts)
    with tempfile.TemporaryDirectory() as scratch:
        file = run.export(Path(scratch, "model.safetensors"))
        outputs = {
            kernel: boldsam.engine.load(file, kernel=kernel)(x.numpy())
            for kernel in boldsam.engine.kernel_names()
        }
    model.double()
    exact = [logits_and_margins(model, batch.double())[0] for batch in x.split(250)]
    outputs["torch float64"] = np.concatenate(exact)
    figures = {
        "command": shlex.join(["python", *sys.argv]),
        "environment": describe_environment(),
        "examples": len(images),
        "median margin": float(np.median(margins)),
        "against torch float32": {k: compare(v, expected, margins) for k, v in outputs.items()},
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main(*sys.argv[1:])
