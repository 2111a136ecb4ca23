"""Measure test accuracy when weights flip, both at random and as an attack chooses them."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldsam.data import Data, Examples
from boldsam.errors import InputError
from boldsam.evaluation._sharpness import loss_of, training_batches
from boldsam.landscape.attack import attack
from boldsam.landscape.faults import draw_faults
from boldsam.landscape.surface import LossFn
from boldsam.nn import flipped
from boldsam.nn.outputs import full_precision
from boldsam.splits.dealing import stratified_rows
from boldsam.store import StoredRun

RATES = (0.001, 0.003, 0.01, 0.03, 0.05, 0.1, 0.2)

_ATTACK_EXAMPLES = 4000
LEAST_DRAWS, _LARGEST_BATCH = 20, 250
_LARGEST_SHARE, _LEAST_BUDGET = 0.05, 100


def require_bits(run: StoredRun) -> None:
    if not run.record.model.bits:
        raise InputError(f"{run.path} has no binary weights to flip: measure a Boolean or STE run")


@full_precision()
def measure_bit_flips(
    run: StoredRun,
    network: nn.Module,
    test: Examples,
    data: Data | None,
    examples: int | None,
    restarts: int,
) -> dict[str, Any]:
    n, like = run.record.model.bits, next(network.parameters())
    rows = stratified_rows(test.labels)[:examples]

    def batches(count: int) -> list[tuple[Tensor, Tensor]]:
        parts = (test.take(part) for part in np.array_split(rows, min(count, len(rows))))
        return [(run.preprocess(p.inputs).to(like), torch.tensor(p.labels)) for p in parts]

    @torch.no_grad()
    def hits(bits: Any, parts: list[tuple[Tensor, Tensor]]) -> int:
        with flipped(network, bits):
            return sum(int((network(x).argmax(dim=1).cpu() == y).sum()) for x, y in parts)

    fewest = math.ceil(len(rows) / _LARGEST_BATCH)
    small = batches(max(LEAST_DRAWS, fewest))
    random = [
        sum(hits(draw_faults(n, rate, [at]), [part]) for at, part in enumerate(small)) / len(rows)
        for rate in RATES
    ]
    draws, whole = len(small), batches(fewest)
    clean = hits([], whole) / len(rows)
    # The attack stops at this accuracy: low enough to show the fall, and not below guessing.
    floor = min(clean / 2, max(clean / 4, 1.2 / len(run.classes)))
    is_guessing = clean <= 1.2 / len(run.classes)
    most = 0 if is_guessing else max(_LEAST_BUDGET, int(_LARGEST_SHARE * n))
    seen = training_batches(run, network, _ATTACK_EXAMPLES, data)

    def curve(loss: LossFn, start: int, most: int) -> list[dict[str, Any]]:
        points = [{"flips": 0, "accuracy": clean}]
        order = seen[start % len(seen) :] + seen[: start % len(seen)]
        for bits in attack(network, loss, order, most, is_exact=start > 0):
            points.append({"flips": len(bits), "accuracy": hits(bits, whole) / len(rows)})
            if points[-1]["accuracy"] <= floor:
                break
        return points

    chosen = curve(loss := loss_of(run, network), 0, most)
    tried = [flips_to_halve(chosen)]
    for restart in range(1, restarts + 1):
        # A confident model's loss has almost no gradient, so later restarts aim at one class.
        aimed = loss if restart == 1 else _toward((restart - 2) % len(run.classes), loss)
        fewest_flips = flips_to_halve(chosen)
        tried.append(flips_to_halve(points := curve(aimed, restart, fewest_flips or most)))
        if tried[-1] and tried[-1] < (fewest_flips or math.inf):
            chosen = points
    return {
        "bits": n,
        "examples": len(rows),
        "draws": draws,
        "random": [
            {"rate": rate, "accuracy": accuracy}
            for rate, accuracy in zip((0.0, *RATES), (clean, *random), strict=True)
        ],
        "chosen": chosen,
        "flips_to_halve": flips_to_halve(chosen),
    } | ({"attacks": tried} if restarts else {})


def _toward(label: int, loss: LossFn) -> LossFn:
    return lambda batch: -loss((batch[0], torch.full_like(batch[1], label)))


def flips_to_halve(points: list[dict[str, Any]]) -> int | None:
    """Return the number of flips at which accuracy first falls to half, or None if never.

    It interpolates between the `points`, of which the first is the clean model's.
    """
    half = points[0]["accuracy"] / 2
    for before, after in pairwise(points):
        if after["accuracy"] <= half:
            share = (before["accuracy"] - half) / (before["accuracy"] - after["accuracy"])
            return math.ceil(before["flips"] + share * (after["flips"] - before["flips"]))
    return None
