"""Training a run in order to certify it."""

from pathlib import Path
from typing import Any

from boldsam._core.progress import quietly
from boldsam.certify.certificate import Plan
from boldsam.data.from_recipe import loaded
from boldsam.errors import InputError
from boldsam.evaluation import require_certifiable, require_independent, require_prior
from boldsam.recipe.files import Settings
from boldsam.recipe.gathering import gather
from boldsam.recipe.values import is_own
from boldsam.runs._run import Run
from boldsam.runs._train import train_recipe
from boldsam.runs.build import OwnParts
from boldsam.store import StoredRun
from boldsam.training.world import ALONE

_HOLDOUT = 0.5
_MOST_TRAINED_FOR = 0.2


def train_and_certify(
    config: Path | None, settings: Settings, quiet: bool, options: dict[str, Any], fresh_start: bool
) -> tuple[Run, dict[str, Any]]:
    """Train a run with a holdout, and certify it.

    Whatever would stop the certificate is refused before training starts.
    """
    plan: dict[str, Any] = {"delta": 0.05, "fault_rates": (), "draws": 1} | options
    Plan(**plan, bits=1, examples=1, seed=0)
    given = gather(config, settings)
    require_certifiable(given, fresh_start)
    if given.resume and given.out:
        require_prior(StoredRun(given.out), fresh_start)
    elif "holdout" not in given:
        given |= {"holdout": _HOLDOUT}
    elif not given.holdout:
        raise InputError("a certificate needs held-out examples: set holdout above 0, such as 0.5")
    data = None
    if not given.resume:
        with quietly(quiet):
            require_independent(data := loaded(given.data, given))
    rate = next(iter(plan["fault_rates"]), 0)
    if 0 < rate <= _MOST_TRAINED_FOR and not (given.resume or "fault_rate" in given):
        given |= {"fault_rate": rate if given.probe == "fresh" else None}
    run = Run(train_recipe(given, None, OwnParts(), [], quiet, ALONE, data))
    model = given.model if is_own(given.model) else None
    return run, run.certify(**options, data=data, model=model, fresh_start=fresh_start)
