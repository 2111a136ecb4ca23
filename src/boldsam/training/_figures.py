"""Recording what the optimizer did in each epoch: flips, sharpness, k and skipped steps."""

from collections.abc import Callable
from statistics import fmean

from boldsam.errors import TrainingError
from boldsam.landscape.latent import latent_predictions
from boldsam.nn.weights import weights_of
from boldsam.optim import StepReport
from boldsam.optim.trainers import euclidean_radius, pending_report
from boldsam.training._callback import Callback, State
from boldsam.training.loop import NOT_FINITE_MEND
from boldsam.training.world import World


class StepFigures(Callback):
    """Adds the optimizer's step reports to the epoch's metrics, averaged over steps and ranks."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._pending: list[Callable[[], StepReport | None]] = []

    def on_step_end(self, state: State) -> None:
        self._pending.append(pending_report(state.optimizer, state._losses))

    def on_validation_start(self, state: State) -> None:
        reports = self._world.joined([report for read in self._pending if (report := read())])
        self._pending = []
        if reports and all(report.skipped for report in reports):
            raise TrainingError(
                f"the gradient is not finite throughout epoch {state.epoch}: {NOT_FINITE_MEND}"
            )
        sharpness = [report.sharpness for report in reports if report.sharpness is not None]
        weights = weights_of(state.model)
        state.metrics |= {
            "flips": fmean(r.flips for r in reports) if reports and weights != "float" else None,
            "sharpness": fmean(sharpness) if sharpness else None,
            "k": getattr(state.optimizer, "k", None) or None,
            "skipped_steps": sum(report.skipped for report in reports) // self._world.size,
        }
        if weights == "latent" and (rho := euclidean_radius(state.optimizer)):
            # The signs that SAM's probe flips, beside Eq. 29 and 30.
            state.metrics["probe_flips"] = fmean(report.probe_flips for report in reports)
            state.metrics |= latent_predictions(state.model, rho)
