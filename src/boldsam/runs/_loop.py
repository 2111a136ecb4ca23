"""The one training loop, for every method."""

import math
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldsam.bayes import Ensemble, Posterior
from boldsam.data import Examples
from boldsam.errors import TrainingError
from boldsam.inputs.standardization import Preprocessing
from boldsam.landscape.internal import latent_predictions
from boldsam.nn import real_activations
from boldsam.nn.internal import fixed_norms, is_queued, refresh_statistics, running_norms
from boldsam.optim import BOLDSAM, SAM, StepReport, distribute
from boldsam.runs._feed import Feed
from boldsam.runs._methods import weights_of
from boldsam.runs._objective import Teacher
from boldsam.runs._scores import score, scores_of
from boldsam.runs._settings import Settings
from boldsam.runs._step import Outcome, take_step
from boldsam.runs._world import World

_REFRESH_BATCHES, _MODE_BATCHES = 100, 10
# Reading a loss makes a GPU wait, so it is looked at this seldom there.
_STEPS_BETWEEN_READS = 100
_MEND = "train with a lower lr or real_lr. Finished epochs are kept"


@dataclass
class Trainer:
    """Each epoch's randomness follows from the seed and its number alone, so a resumed run needs
    no generator state, and all methods see the same batches."""

    recipe: Settings
    model: nn.Module
    wrapped: nn.Module  # The model, in DistributedDataParallel if there are several ranks.
    optimizer: torch.optim.Optimizer
    train: Examples
    validation: Examples
    standardization: Preprocessing
    feed: Feed
    device: torch.device
    world: World
    posterior: Posterior | None = None
    teacher: Teacher | None = None

    def __post_init__(self) -> None:
        self.model.zero_grad()  # One left by earlier training would pass for a lost micro-batch.
        distribute(self.optimizer, self.wrapped)

    def preprocess(self, images: np.ndarray) -> Tensor:
        return torch.from_numpy(self.standardization(images))

    def run_epoch(self, epoch: int, after_step: Callable[[], None]) -> dict[str, Any]:
        """Train the epoch of this number, from 1, and return its metrics."""
        done = (epoch - 1) % self.recipe["epochs"]
        with real_activations(self.model, done < self.recipe.get("real_epochs", 0)):
            return self._epoch(epoch, after_step)

    def _epoch(self, epoch: int, after_step: Callable[[], None]) -> dict[str, Any]:
        started, started_on_cpu = time.monotonic(), time.process_time()
        seeds = np.random.SeedSequence([self.recipe["seed"], epoch]).generate_state(3).tolist()
        generator = torch.Generator().manual_seed(seeds[0])
        torch.manual_seed(seeds[1])
        member, done = divmod(epoch - 1, self.recipe["epochs"])
        is_last = done + 1 == self.recipe["epochs"]
        ensemble = self.posterior if isinstance(self.posterior, Ensemble) else None
        if ensemble and member and not done:
            ensemble.restart()
        if self.world.rank:  # Its own dropout masks.
            torch.manual_seed(seeds[1] + self.world.rank)
        mixer = np.random.default_rng(seeds[2] + self.world.rank)
        self.model.train()
        outcomes = []
        for index, (x, y) in enumerate(self.feed.batches(generator)):
            self._follow_schedule(done * self.feed.steps + index)
            outcomes.append(
                take_step(self.wrapped, self.optimizer, x, y, self.recipe, self.teacher, mixer)
            )
            is_read = not is_queued(x) or (index + 1) % _STEPS_BETWEEN_READS == 0
            if is_read and not outcomes[-1].loss.isfinite():
                raise TrainingError(f"the loss is not finite in epoch {epoch}: {_MEND}")
            after_step()
        figures = self._figures(outcomes, epoch)
        self._settle(generator)
        if ensemble and is_last:
            ensemble.collect()
        is_due = is_last or epoch % self.recipe.get("validate_every", 1) == 0
        scores = self._score(self.validation) if is_due and len(self.validation) else {}
        return {
            "epoch": epoch,
            **({"member": member + 1} if ensemble else {}),
            **figures,
            **{f"validation_{name}": scores.get(name) for name in ("accuracy", "nll", "ece")},
            "seconds": time.monotonic() - started,
            "cpu_seconds": time.process_time() - started_on_cpu,
        }

    def _figures(self, outcomes: list[Outcome], epoch: int) -> dict[str, Any]:
        """Means over the steps of all ranks."""
        own = [(float(o.loss), float(o.accuracy), o.report()) for o in outcomes]
        steps = [step for theirs in self.world.gathered(own) for step in theirs]
        if not math.isfinite(loss := fmean(loss for loss, _, _ in steps)):
            raise TrainingError(f"the loss is not finite in epoch {epoch}: {_MEND}")
        reports = [report for _, _, report in steps if report is not None]
        if reports and all(report.skipped for report in reports):
            raise TrainingError(f"the gradient is not finite throughout epoch {epoch}: {_MEND}")
        sharpness = [report.sharpness for report in reports if report.sharpness is not None]
        has_bits = reports and weights_of(self.model) != "float"
        return {
            "train_loss": loss,
            "train_accuracy": fmean(accuracy for _, accuracy, _ in steps),
            "flips": fmean(report.flips for report in reports) if has_bits else None,
            "sharpness": fmean(sharpness) if sharpness else None,
            "k": getattr(self.optimizer, "k", None) or None,
            **self._latent_figures(reports),
            "skipped_steps": sum(report.skipped for report in reports) // self.world.size,
        }

    def _settle(self, generator: torch.Generator) -> None:
        """Make the running statistics those of the model's weights, and the same on every rank."""
        if getattr(self.optimizer, "_probe", None) == "previous":
            # Its only pass is at flipped weights, so the running statistics are theirs.
            self._refresh(generator, _REFRESH_BATCHES)
        elif self.recipe.get("posterior") == "bernoulli" and self.recipe["refresh"]:
            # They are the draws', which will get their own, and the model holds the mode.
            self._refresh(generator, _MODE_BATCHES)
        if self.world.size > 1:
            self.world.share_buffers(self.model)
            self.world.require_same(
                {"their weights": _checksum(self.model)},
                "give all ranks the same kind of device and number of threads, and an optimizer "
                "that draws no numbers of its own. Finished epochs are kept",
            )

    def final_score(self, examples: Examples) -> dict[str, Any]:
        if (posterior := self.posterior) is None:
            return self._score(examples)
        inputs, draws = examples.inputs, self.recipe.get("draws")
        # One rank, since a draw's dropout masks follow the order of the batches.
        return self.world.on_first(
            lambda: scores_of(
                posterior.predict(inputs, draws, preprocess=self.preprocess), examples.labels
            )
        )

    def _score(self, examples: Examples) -> dict[str, Any]:
        return score(self.model, examples, self.preprocess, self.world)

    def _refresh(self, generator: torch.Generator, count: int) -> None:
        batches = (x for x, _ in islice(self.feed.batches(generator), count))
        refresh_statistics(self.model, batches, fixed_norms(running_norms(self.model)))

    def _latent_figures(self, reports: list[StepReport]) -> dict[str, float]:
        """For SAM on latent weights: the signs that its probe flips, beside Eq. 29 and 30."""
        rho = self.optimizer._ball.rho if isinstance(self.optimizer, SAM) else 0
        if not (rho and weights_of(self.model) == "latent"):
            return {}
        flips = fmean(report.probe_flips for report in reports)
        return {"probe_flips": flips, **latent_predictions(self.model, rho)}

    def _follow_schedule(self, step: int) -> None:
        steps = self.recipe["epochs"] * self.feed.steps
        is_cosine = self.recipe["schedule"] == "cosine"
        factor = (1 + math.cos(math.pi * (step / steps))) / 2 if is_cosine else 1
        for group in self.optimizer.param_groups:
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor
        if (warmup := self.recipe.get("k_warmup")) and isinstance(self.optimizer, BOLDSAM):
            k = self.recipe["k"] * min(1, (step + 1) / (warmup * steps))
            self.optimizer.k = math.ceil(k) if isinstance(self.recipe["k"], int) else k


def _checksum(model: nn.Module) -> int:
    checksum = 0
    for parameter in model.parameters():
        values = parameter.detach().cpu().flatten().view(torch.uint8)
        checksum = zlib.crc32(values.numpy().data, checksum)
    return checksum
