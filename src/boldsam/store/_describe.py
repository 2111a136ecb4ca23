"""Describing what a run holds, without building its model."""

from dataclasses import asdict
from typing import Any

from torch import Tensor

from boldsam.nn.tensors import Bits
from boldsam.recipe.completing import total_epochs
from boldsam.store._run import CHECKPOINT, StoredRun


def describe(run: StoredRun) -> dict[str, Any]:
    layers, record = _layers(run.weights()) if run.has_weights else [], run.record.to_dict()
    return {
        "run": str(run.path),
        "finished": run.is_finished,
        "epochs_done": len(run.metrics.epochs),
        "epochs": 0 if run.task.learns_normal else total_epochs(run.recipe),
        "kept_epoch": run.metrics.kept_epoch,
        **record["model"],
        "bytes": (run.path / CHECKPOINT).stat().st_size if run.has_weights else None,
        "alarm": run.alarm and asdict(run.alarm),
        "arithmetic": "integer" if run.metrics.is_integer else "float",
        "test": run.metrics.test,
        **{key: record[key] for key in ("recipe", "data", "standardization", "environment")},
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
