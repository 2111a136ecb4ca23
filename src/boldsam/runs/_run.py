"""Reading a run's folder."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from boldsam.bayes import Posterior
from boldsam.data import Data
from boldsam.errors import InputError
from boldsam.inputs.standardization import Preprocessing, Scaling, preprocessing_from
from boldsam.models import create_model
from boldsam.nn.internal import check_version, converted_like, read_state, restore_weights
from boldsam.runs._factories import is_factory, is_own, own_model
from boldsam.runs._methods import weights_of

DataSource = Data | str | os.PathLike[str] | Dataset[Any] | tuple[Dataset[Any], Dataset[Any]]
OwnModel = nn.Module | str  # A model, or the name of its factory.

RECORD = "run.json"
RECIPE = "recipe.toml"
METRICS = "metrics.json"
PLOT = "metrics.png"
CHECKPOINT = "checkpoint.safetensors"
RESUME = "resume.safetensors"
POSTERIOR = "posterior.safetensors"
CERTIFICATE = "certificate.json"
ADAPTED = "adapted"
SEARCH = ".search"
FILES = (CERTIFICATE, POSTERIOR, RESUME, CHECKPOINT, PLOT, METRICS, RECIPE, RECORD)

_RECORD_FIELDS = ("recipe", "data", "model", "standardization", "environment")


class Run:
    """A stored run, finished or not. `train` returns one, and `Run(path)` opens one.

    Attributes:
        path: The folder.
        recipe: Every setting, defaults included.
        classes: The name of each output.
        input_shape: Of one example, as the model takes it.
        columns: The name of each input, if the data was a table. Otherwise None.
        history: The metrics of each finished epoch.
        result: `accuracy`, `nll` and `ece` on the test data, or None until the run has finished.
        validation: A finished posterior's scores on the validation data. Otherwise None.
        search: After `k = "search"`, each radius with its validation figures. Otherwise empty.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if self.path.name in FILES and self.path.is_file():
            self.path = self.path.parent
        if not (self.path / RECORD).is_file():
            raise InputError(f"no run at {self.path}: give a folder that `boldsam train` wrote")
        self._record = read_json(self.path / RECORD, _RECORD_FIELDS)
        self.recipe: dict[str, Any] = self._record["recipe"]
        self.classes: list[str] = self._record["data"]["classes"]
        self.input_shape: tuple[int, ...] = tuple(self._record["data"]["input_shape"])
        self.columns: list[str] | None = self._record["standardization"].get("columns")
        self.history: list[dict[str, Any]] = []
        self.result: dict[str, Any] | None = None
        self.validation: dict[str, Any] | None = None
        self.search: list[dict[str, Any]] = []
        if (self.path / METRICS).exists():
            metrics = read_json(self.path / METRICS, ("epochs", "test"))
            self.history, self.result = metrics["epochs"], metrics["test"]
            self.search, self.validation = metrics.get("search", []), metrics.get("validation")

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def _preprocessing(self) -> Preprocessing:
        return preprocessing_from(self._record["standardization"])

    def preprocess(self, inputs: np.ndarray) -> Tensor:
        """Raw images or floats, laid out as in `Examples`, standardised as in training."""
        inputs, preprocessing, shape = np.asarray(inputs), self._preprocessing, self.input_shape
        if isinstance(preprocessing, Scaling):
            kind, fits = "floats", inputs.dtype.kind in "fi"
        else:
            kind, fits, shape = "uint8 images", inputs.dtype == np.uint8, (*shape[1:], shape[0])
        if not fits or inputs.shape[1:] != shape:
            raise InputError(
                f"{self.path} takes {kind} of shape [n, {', '.join(map(str, shape))}], "
                f"not {inputs.dtype} of shape {list(inputs.shape)}"
            )
        return torch.from_numpy(preprocessing(inputs))

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        model: OwnModel | None = None,
        draws: int | None = None,
        data: DataSource | None = None,
    ) -> Path:
        """`boldsam.export.save` with the run's classes and preprocessing. See `load` on `model`.

        A posterior gives 8 `draws`, or all of an ensemble's members. With 0 it gives the model
        that `load` does. `data` is as in `posterior`.
        """
        from boldsam.runs._export import export_run

        return export_run(self, Path(path).expanduser(), format, model, draws, data)

    def posterior(
        self, *, data: DataSource | None = None, model: OwnModel | None = None
    ) -> Posterior:
        """The run's posterior, as of its last finished epoch, to draw and predict from.

        If the recipe has `refresh`, this reads the training data: pass `data` if that has moved.
        """
        from boldsam.runs._stored_posterior import load_posterior

        return load_posterior(self, data, model)

    def sharpness(
        self,
        radii: Iterable[int | float] | None = None,
        method: str = "iterative",
        *,
        examples: int = 2000,
        delta: float = 0.05,
        data: DataSource | None = None,
        model: OwnModel | None = None,
    ) -> dict[str, Any]:
        """What `boldsam sharpness` prints for this run, on `examples` of its training data."""
        from boldsam.runs._sharpness import measure_sharpness

        return measure_sharpness(self, radii, method, examples, delta, data, model)

    def certify(
        self,
        *,
        delta: float = 0.05,
        fault_rates: float | Iterable[float] = (),
        draws: int | None = None,
        data: DataSource | None = None,
        model: OwnModel | None = None,
        overwrite: bool = False,
        fresh_start: bool = False,
    ) -> dict[str, Any]:
        """`boldsam.certify.bound_error` on the run's `holdout`. Stores and returns the record.

        A model of your own needs `fresh_start=True`: your word that the weights which the run
        started from had never been trained on this data.
        """
        from boldsam.runs._certify import certify_run

        return certify_run(self, delta, fault_rates, draws, data, model, overwrite, fresh_start)

    @property
    def certificate(self) -> dict[str, Any] | None:
        """The stored record, unchecked, or None."""
        path = self.path / CERTIFICATE
        return read_json(path, ("claims",)) if path.exists() else None

    def check_certificate(
        self, *, data: DataSource | None = None, model: OwnModel | None = None
    ) -> dict[str, Any]:
        """The record, with every count and term found again. Raises `InputError` if it fails."""
        from boldsam.runs._certify import check_run

        return check_run(self, data, model)

    def _weights(self) -> dict[str, Any]:
        if not self.history and not (self.path / CHECKPOINT).exists():
            raise InputError(f"{self.path} has not finished an epoch: continue it with --resume")
        return read_state(self.path / CHECKPOINT)["model"]


def as_run(run: Run | str | os.PathLike[str]) -> Run:
    return run if isinstance(run, Run) else Run(run)


def load(run: Run | str | os.PathLike[str], model: OwnModel | None = None) -> nn.Module:
    """The model of a run, as of its last finished epoch, in eval mode.

    A run stores no code, and never imports any. If it trained a model of your own, pass a fresh
    one as `model`, or its factory as `"package.module:factory"`, which gets the run's options.
    """
    run = as_run(run)
    if not isinstance(model, nn.Module):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(
                run.recipe["seed"]
            )  # For what a model draws and does not store.
            model = _built(run, model)
    restore_weights(model, run._weights())
    return model.eval()


def _built(run: Run, factory: str | None) -> nn.Module:
    name, weights, classes = run.recipe["model"], run._record["model"]["weights"], len(run.classes)
    if not is_own(name):
        if factory not in (None, name):
            raise InputError(f"{run.path} trained the built-in {name}: leave out --model")
        return create_model(name, classes, run.input_shape, weights, run.recipe["width"])
    if factory is None or not is_factory(factory):
        spec = name if is_factory(name) else "package.module:factory"
        raise InputError(
            f"{run.path} trained a model of your own, and stores no code: if you trust it, pass "
            f"--model {spec}, or model= in Python"
        )
    model = own_model(factory, run.recipe, classes, run.input_shape)
    if weights in ("float", weights_of(model)):
        return model
    return converted_like(model, run._weights(), weights, run.recipe.get("weights_only", False))


def read_json(path: Path, fields: tuple[str, ...]) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} ({error}): restore it from a copy") from error
    check_version(path, content.get("format") if isinstance(content, dict) else None)
    if missing := [field for field in fields if field not in content]:
        raise InputError(f"{path} is damaged: it lacks {', '.join(missing)}")
    return content
