"""What a run holds, without building its model."""

from typing import Any

from torch import Tensor

from boldsam.nn.internal import Bits
from boldsam.runs._posteriors import total_epochs
from boldsam.runs._run import CHECKPOINT, Run


def describe(run: Run) -> dict[str, Any]:
    saved = (run.path / CHECKPOINT).exists() or run.history
    layers = _layers(run._weights()) if saved else []
    return {
        "run": str(run.path),
        "finished": run.result is not None,
        "epochs_done": len(run.history),
        "epochs": total_epochs(run.recipe),
        **run._record["model"],
        "bytes": (run.path / CHECKPOINT).stat().st_size if saved else None,
        "test": run.result,
        **{key: run._record[key] for key in ("recipe", "data", "standardization", "environment")},
        "layers": layers,
    }


def _layers(weights: dict[str, Any]) -> list[dict[str, Any]]:
    layers: dict[str, dict[str, Any]] = {}
    for key, value in weights.items():
        name = key.rpartition(".")[0] or key
        layer = layers.setdefault(name, {"name": name, "bits": 0, "real_values": 0, "bytes": 0})
        if isinstance(value, Bits):
            layer["bits"] += value.values.numel()
            layer["bytes"] += -(-value.values.numel() // 8)
        elif isinstance(value, Tensor):
            layer["real_values"] += value.numel() * value.is_floating_point()
            layer["bytes"] += value.nbytes
    return list(layers.values())
