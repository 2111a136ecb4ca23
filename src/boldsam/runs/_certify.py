"""Certifying a run on the examples that it held out, and checking that again."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import nn

from boldsam import certify
from boldsam._core.files import write_json
from boldsam.certify.internal import HeldOut, Plan, require_same_count
from boldsam.data import Data, Examples
from boldsam.errors import InputError
from boldsam.landscape.internal import undisturbed
from boldsam.nn import flipped
from boldsam.nn.internal import digest_of_state, stored_weights
from boldsam.runs._environment import describe_environment
from boldsam.runs._factories import is_own
from boldsam.runs._folder import discard_adapted, locked
from boldsam.runs._gather import gather
from boldsam.runs._methods import METHODS
from boldsam.runs._parts import describe_holdout, holdout_of
from boldsam.runs._run import (
    ADAPTED,
    CERTIFICATE,
    DataSource,
    OwnModel,
    Run,
    load,
)
from boldsam.runs._scores import score
from boldsam.runs._settings import Settings
from boldsam.runs._sources import own_data
from boldsam.runs._train import train

_HOLDOUT = 0.5
_GROUPED = "a certificate needs independent examples, and those of one group are not"
_VOUCH = (
    "the model or method is your own. If the first weights had ever seen this data, the bound "
    "would be void: pass --fresh-start, or fresh_start=True, to vouch that they had not"
)


def _digest(run: Run) -> str:
    return digest_of_state(run._weights())


def _require_certifiable(recipe: Settings) -> None:
    if "posterior" in recipe:
        raise InputError("a certificate is about one model, not a posterior: train without one")
    if elder := next((key for key in ("init", "teacher") if key in recipe), None):
        raise InputError(
            f"the {elder} run may have seen the examples that certify: train without {elder}"
        )
    if "group" in recipe:
        raise InputError(_GROUPED)


def _has_own_code(recipe: Settings) -> bool:
    """An optimizer's factory gets the model too, and could load weights into it."""
    return is_own(recipe.get("model", "")) or is_own(recipe.get("method", ""))


def _require_prior(run: Run) -> None:
    _require_certifiable(run.recipe)
    if run._record["model"]["weights"] == "float":
        raise InputError(f"{run.path} has no binary weights: certify a Boolean or STE run")
    if not run.recipe.get("holdout") or "adapted_from" in run._record:
        raise InputError(
            f"{run.path} has seen the examples that would certify it (S₁), so it cannot be a "
            "prior: train a new model with `boldsam certify`, or with --set holdout=0.5"
        )


def _held_out(run: Run, data: Data) -> tuple[Examples, dict[str, Any]]:
    """S₁, and what ties a certificate to it and to the run."""
    if data.train.groups is not None:
        raise InputError(_GROUPED)
    indices = holdout_of(data, run.recipe)
    split = {
        "data_sha256": run._record["data"]["sha256"],
        "holdout": run.recipe["holdout"],
        "seed": run.recipe["seed"],
        "s0": len(data.train) - len(indices),
        "s1": len(indices),
        "s1_sha256": describe_holdout(indices)["holdout_sha256"],
    }
    if split["s1_sha256"] != run._record["data"].get("holdout_sha256"):
        raise InputError(
            f"{run.path} did not hold out the examples that its recipe names, so it may have seen "
            "them: train it again"
        )
    model = {
        "sha256": _digest(run),
        "standardization": run._record["standardization"],
    }
    return data.train.take(indices), {"split": split, "model": model}


def train_and_certify(
    config: Path | None, settings: Settings, quiet: bool, options: dict[str, Any], fresh_start: bool
) -> tuple[Run, dict[str, Any]]:
    """Whatever would stop the certificate is refused before training starts."""
    plan: dict[str, Any] = {"delta": 0.05, "fault_rates": (), "draws": 1} | options
    Plan(**plan, bits=1, examples=1, seed=0)
    given = gather(config, settings, [])
    _require_certifiable(given)
    model = given.get("model", "")
    if _has_own_code(given) and not fresh_start:
        raise InputError(_VOUCH)
    if given.get("method") in METHODS and METHODS[given["method"]].weights == "float":
        raise InputError(
            f"{given['method']} has no binary weights: certify a Boolean or STE method"
        )
    if given.get("resume") and "out" in given:
        _require_prior(Run(given["out"]))
    elif not given.setdefault("holdout", _HOLDOUT):
        raise InputError("a certificate needs held-out examples: set holdout above 0, such as 0.5")
    run = train(given, quiet=quiet)
    return run, run.certify(
        **options, model=model if is_own(model) else None, fresh_start=fresh_start
    )


def certify_run(
    run: Run,
    delta: float,
    fault_rates: float | Iterable[float],
    draws: int | None,
    data: DataSource | None,
    model: OwnModel | None,
    overwrite: bool,
    fresh_start: bool,
) -> dict[str, Any]:
    _require_prior(run)
    if _has_own_code(run.recipe) and not fresh_start:
        raise InputError(_VOUCH)
    if run.result is None:
        raise InputError(f"{run.path} has not finished: continue it with --resume")
    with locked(run.path):
        if (run.path / CERTIFICATE).exists() and not overwrite:
            raise InputError(
                f"{run.path} has a certificate: check it with --check RUN, or replace it with "
                "--prior RUN --overwrite"
            )
        data, model, seed = own_data(run, data), load(run, model), run.recipe["seed"]
        examples, ties = _held_out(run, data)
        options: dict[str, Any] = {"delta": delta, "fault_rates": fault_rates, "draws": draws}
        certificate = certify.bound_error(
            model, examples.inputs, examples.labels, **options, seed=seed, preprocess=run.preprocess
        )
        record = certificate.to_dict() | ties
        record["environment"] = describe_environment()
        if _has_own_code(run.recipe):
            record["assumes"] = "The user vouches that the starting weights never saw this data."
        for claim, stored in zip(certificate.claims, record["claims"], strict=True):
            stored["test_error"] = _test_errors(run, model, data, claim) / len(data.test)
            stored["run"] = _home(claim)
        discard_adapted(run.path)
        if certificate.flips:
            _store_adapted(run, model, certificate.flips, data)
        write_json(run.path / CERTIFICATE, record)
    return record


def _test_errors(run: Run, model: nn.Module, data: Data, claim: certify.Claim) -> int:
    test = HeldOut(model, data.test.inputs, data.test.labels, run.preprocess)
    with undisturbed(model):
        return test.once_each(claim.flips, claim.fault_rate, run.recipe["seed"])


def _home(claim: certify.Claim) -> str:
    return ADAPTED if claim.flips else "."


def _store_adapted(run: Run, model: nn.Module, flips: tuple[int, ...], data: Data) -> None:
    """The model that the PAC-Bayes bounds are about, as a run that every command can open."""
    if (run.path / ADAPTED).exists():
        raise InputError(f"the certified model belongs in {run.path / ADAPTED}: move that away")
    with locked(run.path / ADAPTED) as folder, flipped(model, flips):
        folder.start(run._record | {"adapted_from": _digest(run)})
        folder.write_recipe(run.recipe)
        folder.finish(model, run.history, score(model, data.test, run.preprocess))


def check_run(run: Run, data: DataSource | None, model: OwnModel | None) -> dict[str, Any]:
    if (record := run.certificate) is None:
        raise InputError(f"{run.path} has no certificate: make one with `boldsam certify --prior`")
    _require_prior(run)
    stored = certify.Certificate.from_dict(record)
    examples, ties = _held_out(run, data := own_data(run, data))
    if changed := next((key for key in ties if record.get(key) != ties[key]), None):
        raise InputError(f"the certificate is for another {changed} than that of {run.path}")
    model = load(run, model)
    again = certify.recheck(
        stored, model, examples.inputs, examples.labels, preprocess=run.preprocess
    )
    if stored.flips:
        with flipped(model, stored.flips):
            expected = digest_of_state(stored_weights(model))
        if _digest(Run(run.path / ADAPTED)) != expected:
            raise InputError(f"{run.path / ADAPTED} is not the model that was certified")
    for claim, own in zip(stored.claims, record["claims"], strict=True):
        if own.get("run") != _home(claim) or not isinstance(own.get("test_error"), float):
            raise InputError(f"{run.path / CERTIFICATE} is damaged: certify again")
        found, trials = _test_errors(run, model, data, claim), len(data.test)
        require_same_count(own["test_error"] * trials, found, trials, claim.fault_rate)
    counted = again.to_dict()
    claims = [old | new for old, new in zip(record["claims"], counted["claims"], strict=True)]
    return record | counted | {"claims": claims}
