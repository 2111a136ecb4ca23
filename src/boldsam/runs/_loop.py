"""The one training loop, for every method."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from boldsam.bayes import Ensemble, Posterior
from boldsam.data import Examples, augment
from boldsam.data._split import balanced
from boldsam.errors import TrainingError
from boldsam.inputs.standardization import Preprocessing
from boldsam.landscape._latent import predictions
from boldsam.nn import real_activations
from boldsam.nn._statistics import fixed_norms, refresh_statistics, running_norms
from boldsam.optim import SAM, StepReport
from boldsam.runs._factories import blaming
from boldsam.runs._methods import weights_of
from boldsam.runs._objective import Teacher, objective
from boldsam.runs._scores import score, scores_of
from boldsam.runs._settings import Settings

_REFRESH_BATCHES, _MODE_BATCHES = 100, 10
_MEND = "train with a lower lr or real_lr. Finished epochs are kept"


class _Step(NamedTuple):
    loss: float
    accuracy: float
    report: StepReport | None


@dataclass
class Trainer:
    """Each epoch's randomness follows from the seed and its number alone, so a resumed run needs
    no generator state, and all methods see the same batches."""

    recipe: Settings
    model: nn.Module
    optimizer: torch.optim.Optimizer
    train: Examples
    validation: Examples
    standardization: Preprocessing
    device: torch.device
    posterior: Posterior | None = None
    teacher: Teacher | None = None

    @property
    def steps_per_epoch(self) -> int:
        """Whole batches only: a last batch of one or two would wreck the running statistics."""
        return max(1, len(self.train) // self.recipe["batch_size"])

    def preprocess(self, images: np.ndarray) -> Tensor:
        return torch.from_numpy(self.standardization(images))

    def run_epoch(self, epoch: int, after_step: Callable[[], None]) -> dict[str, Any]:
        """Train the epoch of this number, from 1, and return its metrics."""
        done = (epoch - 1) % self.recipe["epochs"]
        with real_activations(self.model, done < self.recipe.get("real_epochs", 0)):
            return self._epoch(epoch, after_step)

    def _epoch(self, epoch: int, after_step: Callable[[], None]) -> dict[str, Any]:
        started = time.monotonic()
        seeds = np.random.SeedSequence([self.recipe["seed"], epoch]).generate_state(3).tolist()
        generator = torch.Generator().manual_seed(seeds[0])
        torch.manual_seed(seeds[1])
        mixer = np.random.default_rng(seeds[2])
        member, done = divmod(epoch - 1, self.recipe["epochs"])
        ensemble = self.posterior if isinstance(self.posterior, Ensemble) else None
        if ensemble and member and not done:
            ensemble.restart()
        self.model.train()
        steps = []
        for index, (x, y) in enumerate(self._batches(generator)):
            self._set_rates(done * self.steps_per_epoch + index)
            steps.append(self._step(x, y, mixer))
            if not math.isfinite(steps[-1].loss):
                raise TrainingError(f"the loss is not finite in epoch {epoch}: {_MEND}")
            after_step()
        reports = [step.report for step in steps if step.report is not None]
        if reports and all(report.skipped for report in reports):
            raise TrainingError(f"the gradient is not finite throughout epoch {epoch}: {_MEND}")
        if getattr(self.optimizer, "_probe", None) == "previous":
            # Its only pass is at flipped weights, so the running statistics are theirs.
            self._refresh(generator, _REFRESH_BATCHES)
        elif self.recipe.get("posterior") == "bernoulli" and self.recipe["refresh"]:
            # They are the draws', which will get their own, and the model holds the mode.
            self._refresh(generator, _MODE_BATCHES)
        if ensemble and done + 1 == self.recipe["epochs"]:
            ensemble.collect()
        scores = score(self.model, self.validation, self.preprocess) if len(self.validation) else {}
        sharpness = [report.sharpness for report in reports if report.sharpness is not None]
        has_bits = reports and weights_of(self.model) != "float"
        return {
            "epoch": epoch,
            **({"member": member + 1} if ensemble else {}),
            "train_loss": fmean(step.loss for step in steps),
            "train_accuracy": fmean(step.accuracy for step in steps),
            **{f"validation_{name}": scores.get(name) for name in ("accuracy", "nll", "ece")},
            "flips": fmean(report.flips for report in reports) if has_bits else None,
            "sharpness": fmean(sharpness) if sharpness else None,
            "k": getattr(self.optimizer, "k", None) or None,
            **self._latent_figures(reports),
            "skipped_steps": sum(report.skipped for report in reports),
            "seconds": time.monotonic() - started,
        }

    def final_score(self, examples: Examples) -> dict[str, Any]:
        if self.posterior is None:
            return score(self.model, examples, self.preprocess)
        draws = self.recipe.get("draws")
        prediction = self.posterior.predict(examples.inputs, draws, preprocess=self.preprocess)
        return scores_of(prediction, examples.labels)

    def _refresh(self, generator: torch.Generator, count: int) -> None:
        batches = (x for x, _ in islice(self._batches(generator), count))
        refresh_statistics(self.model, batches, fixed_norms(running_norms(self.model)))

    def _latent_figures(self, reports: list[StepReport]) -> dict[str, float]:
        """For SAM on latent weights: the signs that its probe flips, beside Eq. 29 and 30."""
        rho = self.optimizer._ball.rho if isinstance(self.optimizer, SAM) else 0
        if not (rho and weights_of(self.model) == "latent"):
            return {}
        flips = fmean(report.probe_flips for report in reports)
        return {"probe_flips": flips, **predictions(self.model, rho)}

    def _batches(self, generator: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.randperm(len(self.train), generator=generator).numpy()
        if self.recipe.get("balance"):
            order = balanced(order, self.train.labels)
            order = order[torch.randperm(len(order), generator=generator).numpy()]
        size = self.recipe["batch_size"]
        settings = {key: self.recipe[key] for key in ("crop", "flip", "cutout")}
        like = next(self.model.parameters())
        for step in range(self.steps_per_epoch):
            batch = self.train.take(order[step * size : (step + 1) * size])
            x = self.preprocess(batch.inputs).to(like)
            x = augment(x, generator=generator, **settings) if any(settings.values()) else x
            yield x, torch.from_numpy(batch.labels).to(self.device)

    def _set_rates(self, step: int) -> None:
        progress = step / (self.recipe["epochs"] * self.steps_per_epoch)
        factor = (
            (1 + math.cos(math.pi * progress)) / 2 if self.recipe["schedule"] == "cosine" else 1
        )
        for group in self.optimizer.param_groups:
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor

    def _step(self, x: Tensor, y: Tensor, mixer: np.random.Generator) -> _Step:
        x, loss_of = objective(x, y, self.recipe, self.teacher, mixer)
        passes = []

        def closure() -> Any:
            self.optimizer.zero_grad()
            with torch.autocast(self.device.type, torch.bfloat16, self.recipe["autocast"]):
                logits = self.model(x)
                loss = loss_of(logits)
            loss.backward()
            passes.append((loss.detach(), logits.detach()))
            return loss

        with blaming(self.recipe["method"]):
            self.optimizer.step(closure)
        if not passes:
            raise TrainingError("the optimizer's step(closure) must call the closure")
        loss, logits = passes[0]
        accuracy = float((logits.argmax(dim=1) == y).float().mean())
        return _Step(float(loss), accuracy, getattr(self.optimizer, "last_step", None))
