"""Certifying a run on the examples that it held out, and checking that again."""

import shutil
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np
from torch import nn

from boldsam import certify
from boldsam._core.files import write_json
from boldsam.certify.measure import HeldOut, require_same_count
from boldsam.data import Data, Examples
from boldsam.data.from_recipe import DataSource
from boldsam.errors import InputError
from boldsam.landscape.surface import undisturbed
from boldsam.migrations.formats import version_of
from boldsam.migrations.readers import rules_of
from boldsam.nn import flipped
from boldsam.nn.checkpoint import stored_weights
from boldsam.nn.outputs import outputs_of
from boldsam.nn.tensors import digest_of_state
from boldsam.recipe import Recipe
from boldsam.recipe.presets import METHODS
from boldsam.recipe.values import is_own
from boldsam.splits.division import Split, holdout_of
from boldsam.splits.stretches import stretches_of_log
from boldsam.store import (
    ADAPTED,
    CERTIFICATE,
    PLOT,
    Metrics,
    OwnModel,
    Record,
    StoredRun,
    describe_environment,
    holdout_digest,
    load_model,
    locked,
)
from boldsam.tasks import task_for

_GROUPED = "a certificate needs independent examples, and those of one group or series are not"
_WHICH_COPY = (0, 5)  # A stream of the seed that neither training nor `certify` uses.


class _CertificateFile(Record):
    """A run's stored certificate, with only its claims typed. `Certificate` checks the rest."""

    kind = "certificate"

    claims: list[dict[str, Any]]


def stored_certificate(run: StoredRun) -> dict[str, Any] | None:
    if not (path := run.path / CERTIFICATE).exists():
        return None
    return {"format": version_of("certificate"), **_CertificateFile.read(path).to_dict()}


def _has_own_code(recipe: Recipe, callbacks: Sequence[str] = ()) -> bool:
    """Say whether a run uses a model, method, loss or callback of the user's.

    Any of those could bring in what was learnt from the examples that certify.
    """
    return bool(callbacks) or any(map(is_own, (recipe.model, recipe.method, recipe.loss)))


def require_certifiable(recipe: Recipe, fresh_start: bool, callbacks: Sequence[str] = ()) -> None:
    task_for(recipe.task).require_classes("a certificate")
    if recipe.posterior:
        raise InputError("a certificate is about one model, not a posterior: train without one")
    if key := next((key for key in ("init", "teacher") if key in recipe), None):
        raise InputError(
            f"the {key} run may have seen the examples that certify: train without {key}"
        )
    if recipe.group:
        raise InputError(_GROUPED)
    if recipe.method in METHODS and METHODS[recipe.method].weights == "float":
        raise InputError(f"{recipe.method} has no binary weights: certify a Boolean or STE method")
    if _has_own_code(recipe, callbacks) and not fresh_start:
        raise InputError(
            "the model, method, loss or a callback is your own. If that code or the first weights "
            "had ever seen this data, the bound would be void: pass --fresh-start, or "
            "fresh_start=True, to vouch that they had not"
        )


def require_prior(run: StoredRun, fresh_start: bool) -> None:
    if run.record.model.weights == "float" and not run.recipe.posterior:
        raise InputError(f"{run.path} has no binary weights: certify a Boolean or STE run")
    require_certifiable(run.recipe, fresh_start, run.record.callbacks)
    if not run.recipe.holdout or run.record.adapted_from:
        raise InputError(
            f"{run.path} has seen the examples that would certify it (S₁), so it cannot be a "
            "prior: train a new model with `boldsam certify`, or with --set holdout=0.5"
        )


def require_independent(data: Data) -> None:
    if data.train.groups is not None or stretches_of_log(data.train) is not None:
        raise InputError(_GROUPED)


def _held_out(run: StoredRun, data: Data, firsts: np.ndarray) -> tuple[Examples, dict[str, Any]]:
    """Return a run's held-out examples, each input once, and the facts that identify them.

    A certificate stores those facts, which tie it to the run and its data.
    """
    require_independent(data)
    indices = holdout_of(data, run.recipe, firsts)
    split = {
        "data_sha256": run.record.data.sha256,
        "holdout": run.recipe.holdout,
        "seed": run.recipe.seed,
        "s0": len(data.train) - len(indices),
        "s1": len(indices),
        "s1_sha256": holdout_digest(indices),
    }
    if split["s1_sha256"] != run.record.data.holdout_sha256:
        raise InputError(
            f"{run.path} did not hold out the examples that its recipe names, so it may have seen "
            "them: train it again"
        )
    if seen := np.isin(firsts[indices], np.delete(firsts, indices)).sum():
        raise InputError(
            f"{seen:,} of the {len(indices):,} examples that {run.path} held out have a copy among "
            "those it trained on, so no certificate of it holds: train it again with `boldsam "
            "certify`, and copies = together"
        )
    # The first of some copies has no better label than the rest: folders are read class by class.
    uniform = np.random.Generator(np.random.PCG64([run.recipe.seed, *_WHICH_COPY]))
    shuffled = indices[uniform.random(len(indices)).argsort(kind="stable")]
    distinct = shuffled[np.unique(firsts[shuffled], return_index=True)[1]]
    model = {"sha256": run.digest(), "standardization": asdict(run.preprocessing)}
    return data.train.take(distinct), {"split": split, "model": model}


def _about_copies(
    run: StoredRun, model: nn.Module, data: Data, bound: float, count: int
) -> str | None:
    """Return a note on how a certificate treats its `count` copies, or None if there are none.

    It also warns if the error with every copy counted is above the bound.
    """
    if not count:
        return None
    everything = HeldOut(model, data.train.inputs, data.train.labels, run.preprocess)
    with undisturbed(model):
        error = everything.once_each((), 0, run.recipe.seed) / len(data.train)
    note = (
        f"{count:,} examples repeat another's input, or nearly do. They are taken for copies and "
        "not for draws of their own, so the bound is about data in which each counts once."
    )
    if error <= bound:
        return note
    doubt = (
        f"with every copy counted, the model gets {error:.1%} of the training data wrong, which "
        "is above the bound: that does not hold for data in which they recur as often"
    )
    warnings.warn(doubt, stacklevel=4)
    return f"{note} But {doubt}."


def certify_run(
    run: StoredRun,
    delta: float,
    fault_rates: float | Iterable[float],
    draws: int | None,
    data: DataSource | None,
    model: OwnModel | None,
    overwrite: bool,
    fresh_start: bool,
) -> dict[str, Any]:
    require_prior(run, fresh_start)
    if not run.is_finished:
        raise InputError(f"{run.path} has not finished: continue it with --resume")
    with locked(run.path) as folder:
        if (run.path / CERTIFICATE).exists() and not overwrite:
            raise InputError(
                f"{run.path} has a certificate: check it with --check RUN, or replace it with "
                "--prior RUN --overwrite"
            )
        data, model, seed = run.data(data), load_model(run, model), run.recipe.seed
        firsts = rules_of(run.recipe.reader).originals(data.train)
        examples, ties = _held_out(run, data, firsts)
        options: dict[str, Any] = {"delta": delta, "fault_rates": fault_rates, "draws": draws}
        certificate = certify.bound_error(
            model, examples.inputs, examples.labels, **options, seed=seed, preprocess=run.preprocess
        )
        record = certificate.to_dict() | ties
        record["environment"] = describe_environment()
        if _has_own_code(run.recipe, run.record.callbacks):
            record["assumes"] = "The user vouches that the starting weights never saw this data."
        clean = min(claim.bound for claim in certificate.claims if not claim.fault_rate)
        if copies := _about_copies(run, model, data, clean, len(firsts) - len(np.unique(firsts))):
            record["copies"] = copies
        test = data.test.take((split := run.split(data)).test)
        for claim, stored in zip(certificate.claims, record["claims"], strict=True):
            stored["test_error"] = _test_errors(run, model, test, claim) / len(test)
            stored["run"] = _home(claim)
        folder.discard_adapted()
        if certificate.flips:
            _store_adapted(run, model, certificate.flips, split, test)
        write_json(run.path / CERTIFICATE, record)
    return record


def _test_errors(run: StoredRun, model: nn.Module, examples: Examples, claim: certify.Claim) -> int:
    test = HeldOut(model, examples.inputs, examples.labels, run.preprocess)
    with undisturbed(model):
        return test.once_each(claim.flips, claim.fault_rate, run.recipe.seed)


def _home(claim: certify.Claim) -> str:
    return ADAPTED if claim.flips else "."


def _store_adapted(
    run: StoredRun, model: nn.Module, flips: tuple[int, ...], split: Split, test: Examples
) -> None:
    """Store the model with `flips` applied as a run of its own, which any command can open.

    That is the model which the PAC-Bayes bounds are about.
    """
    if (run.path / ADAPTED).exists():
        raise InputError(f"the certified model belongs in {run.path / ADAPTED}: move that away")
    with locked(run.path / ADAPTED) as folder, flipped(model, flips):
        folder.start(run.record.model_copy(update={"adapted_from": run.digest()}), split)
        folder.write_recipe(run.recipe)
        with suppress(FileNotFoundError):
            shutil.copy(run.path / PLOT, folder.path)
        prediction = run.task.read(outputs_of(model, test.inputs, run.preprocess))
        scores = run.task.scores(prediction, test.labels)
        folder.finish(model, None, Metrics(epochs=run.metrics.epochs, test=scores))


def check_run(run: StoredRun, data: DataSource | None, model: OwnModel | None) -> dict[str, Any]:
    if (record := stored_certificate(run)) is None:
        raise InputError(f"{run.path} has no certificate: make one with `boldsam certify --prior`")
    require_prior(run, fresh_start=True)
    stored = certify.Certificate.from_dict(record)
    data = run.data(data)
    examples, ties = _held_out(run, data, rules_of(run.recipe.reader).originals(data.train))
    test = data.test.take(run.split(data).test)
    if changed := next((key for key in ties if record.get(key) != ties[key]), None):
        raise InputError(f"the certificate is for another {changed} than that of {run.path}")
    if record["examples"] == ties["split"]["s1"] > len(examples):
        raise InputError(
            f"the certificate does not hold: it counts {record['examples']:,} held-out examples, "
            f"and all but {len(examples):,} are copies. Replace it with --prior RUN --overwrite"
        )
    model = load_model(run, model)
    again = certify.recheck(
        stored, model, examples.inputs, examples.labels, preprocess=run.preprocess
    )
    if stored.flips:
        with flipped(model, stored.flips):
            expected = digest_of_state(stored_weights(model))
        if StoredRun(run.path / ADAPTED).digest() != expected:
            raise InputError(f"{run.path / ADAPTED} is not the model that was certified")
    for claim, own in zip(stored.claims, record["claims"], strict=True):
        if own.get("run") != _home(claim) or not isinstance(own.get("test_error"), float):
            raise InputError(f"{run.path / CERTIFICATE} is damaged: certify again")
        found, trials = _test_errors(run, model, test, claim), len(test)
        require_same_count(own["test_error"] * trials, found, trials, claim.fault_rate)
    counted = again.to_dict()
    claims = [old | new for old, new in zip(record["claims"], counted["claims"], strict=True)]
    return record | counted | {"claims": claims}
