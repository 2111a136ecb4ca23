"""What flatness costs each posterior, and what packed draws cost. Run it on a quiet machine."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from inference import SHAPE, like_trained
from timing import median_ms, ratios, report, steady_ms

import boldsam
from boldsam import bayes, engine
from boldsam._core.allocator import keep_freed_memory
from boldsam.optim import BOLD, BOLDSAM, EuclideanBall, HammingBall

EXAMPLES = 50_000
REAL: dict[str, Callable[..., bayes.Posterior]] = {
    "sgvb": partial(bayes.SGVB, data_weight=EXAMPLES),
    "sgvb-lrt": partial(bayes.SGVB, data_weight=EXAMPLES, local=True),
    "sgvb-geometry": partial(bayes.SGVB, data_weight=EXAMPLES, geometry=True),
    "sgld": partial(bayes.SGLD, data_weight=EXAMPLES),
    "swag": bayes.SWAG,
    "swag-diag": partial(bayes.SWAG, rank=0),
    "mc-dropout": partial(bayes.MCDropout, rate=0.2),
}


def build(kind: str, name: str, flat: bool) -> bayes.Posterior:
    if kind in REAL:
        model = boldsam.create_model(name, weights="float")
        return REAL[kind](model, probe=EuclideanBall() if flat else None)
    model = boldsam.create_model(name)
    if kind == "ensemble":
        return bayes.Ensemble(model, BOLDSAM(model) if flat else BOLD(model))
    return bayes.Bernoulli(model, 100 * EXAMPLES, probe=HammingBall() if flat else None)


def stepper(posterior: bayes.Posterior) -> Callable[[], object]:
    x, y = torch.randn(128, *SHAPE), torch.randint(10, (128,))

    def closure() -> Any:
        posterior.zero_grad()
        loss = F.cross_entropy(posterior.model(x), y)
        loss.backward()
        return loss

    return partial(posterior.step, closure)


def steps(kind: str, name: str, rounds: int) -> dict[str, Any]:
    rivals = {key: stepper(build(kind, name, key == "flat")) for key in ("plain", "flat")}
    ms = median_ms(rivals, rounds)
    return {"ms": ms, "ratios": ratios(ms, ("flat", "plain"))}


@torch.no_grad()
def packed_draws(counts: list[int], folder: Path) -> list[dict[str, Any]]:
    posterior = bayes.Bernoulli(like_trained("resnet18", "boolean"), 1)
    floats = like_trained("resnet18", "float").to(memory_format=torch.channels_last)
    files = {
        f"{count} draws": boldsam.export.save(
            posterior.models(count), folder / str(count), torch.zeros(1, *SHAPE)
        )
        for count in counts
    }
    races = []
    for batch in (1, 64):
        x, threads = torch.randn(batch, *SHAPE), torch.get_num_threads()
        rivals: dict[str, Callable[[], object]] = {
            key: partial(engine.load(file, threads=threads), x.numpy())
            for key, file in files.items()
        }
        ms = steady_ms(rivals | {"torch float32": partial(floats, x)}, 5)
        pairs = [("torch float32", key) for key in files]
        races.append({"batch_size": batch, "ms": ms, "ratios": ratios(ms, *pairs)})
    return races


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["mlp", "resnet-tiny"])
    parser.add_argument("--draws", nargs="+", type=int, default=[4, 8])
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    torch.manual_seed(0)
    keep_freed_memory()
    kinds = [*REAL, "ensemble", "bernoulli"]
    figures: dict[str, Any] = {"threads": torch.get_num_threads()}
    figures["step"] = {
        name: {kind: steps(kind, name, options.rounds) for kind in kinds} for name in options.models
    }
    with tempfile.TemporaryDirectory() as folder:
        figures["resnet18"] = packed_draws(options.draws, Path(folder))
    report(figures, options.out)


if __name__ == "__main__":
    main()
