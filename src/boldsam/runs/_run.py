"""The public `Run` class, and loading the model of a run."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from boldsam.bayes import Posterior
from boldsam.data.from_recipe import DataSource
from boldsam.evaluation import certify_run, check_run, measure_sharpness, stored_certificate
from boldsam.runs.exporting import export_run
from boldsam.runs.reporting import predictions_of, write_report
from boldsam.store import OwnModel, StoredRun, load_model, load_posterior


class Run:
    """A stored run, finished or not. `train` returns one, and `Run(path)` opens one.

    Attributes:
        path: The folder.
        recipe: Every setting, defaults included.
        classes: The name of each output.
        input_shape: The shape of one example, as the model takes it.
        columns: The name of each input, if the data was a table. Otherwise None.
        history: The metrics of each finished epoch.
        result: `accuracy`, `nll` and `ece` on the test data, or None until the run has finished.
        validation: The final scores on the validation data, of an integer model, a posterior or a
            run with a budget. Otherwise None.
        search: After `k = "search"`, each radius with its validation figures. Otherwise empty.
        kept_epoch: After `keep = "best"`, the epoch whose weights the run holds, or 0 if it fell
            back on those of its `init`. Otherwise None.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._stored = stored = StoredRun(path)
        self.path = stored.path
        self.recipe: dict[str, Any] = stored.record.recipe
        self.classes: list[str] = stored.classes
        self.input_shape: tuple[int, ...] = stored.input_shape
        self.columns: list[str] | None = stored.columns
        self.history: list[dict[str, Any]] = stored.metrics.epochs
        self.result: dict[str, Any] | None = stored.metrics.test
        self.validation: dict[str, Any] | None = stored.metrics.validation
        self.search: list[dict[str, Any]] = stored.metrics.search
        self.kept_epoch: int | None = stored.metrics.kept_epoch

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def preprocess(self, inputs: np.ndarray) -> Tensor:
        """Turn raw inputs, laid out as in `Examples`, into what the model took in training."""
        return self._stored.preprocess(inputs)

    def predictions(
        self, *, data: DataSource | None = None, model: OwnModel | None = None
    ) -> list[dict[str, Any]]:
        """Return a row for each example, training ones included, with the model's answer.

        A row has `name`, `split`, `label`, `predicted`, `confidence` and `suspicion`, which runs
        from 0 to 1 and is greatest for the labels that are most likely wrong.
        `data` and `model` are as in `boldsam.evaluate`.
        """
        return predictions_of(self._stored, data, model)

    def report(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        data: DataSource | None = None,
        model: OwnModel | None = None,
        examples: bool = True,
    ) -> Path:
        """Write one HTML page that shows where the model fails, and return its path.

        It is `report.html` in the run's folder, or else `out`. The page holds some of the data,
        unless `examples` is False. `data` and `model` are as in `boldsam.evaluate`.
        """
        return write_report(self.path, out, data, model, examples=examples)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        reals: str | None = None,
        model: OwnModel | None = None,
        draws: int | None = None,
        data: DataSource | None = None,
    ) -> Path:
        """Write the model to a file, with the run's classes and preprocessing.

        The formats are those of `boldsam.export.save`, and `model` is as in `load`.

        A posterior gives 8 `draws`, or all of an ensemble's members. With 0 it gives the model
        that `load` does. `data` is as in `posterior`.

        A run that has an integer model writes that, unless `reals` are named or the format is ONNX.
        A run in floats with a budget has int8 `reals`.
        """
        return export_run(self._stored, Path(path).expanduser(), format, reals, model, draws, data)

    def posterior(
        self, *, data: DataSource | None = None, model: OwnModel | None = None
    ) -> Posterior:
        """Load the run's posterior as of its last finished epoch, to draw and predict from.

        If the recipe has `refresh`, this reads the training data: pass `data` if that has moved.
        """
        return load_posterior(self._stored, data, model)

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
        """Measure the model's sharpness on its training data, as `boldsam sharpness` does."""
        return measure_sharpness(self._stored, radii, method, examples, delta, data, model)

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
        """Prove a limit on the model's error from the run's `holdout`, store it and return it.

        A run with a model, method, loss or callback of your own needs `fresh_start=True`: your
        word that neither that code nor the first weights had ever seen this data.
        """
        return certify_run(
            self._stored, delta, fault_rates, draws, data, model, overwrite, fresh_start
        )

    @property
    def certificate(self) -> dict[str, Any] | None:
        """The run's stored certificate, which is not checked here. None if it has none."""
        return stored_certificate(self._stored)

    def check_certificate(
        self, *, data: DataSource | None = None, model: OwnModel | None = None
    ) -> dict[str, Any]:
        """Count and derive the stored certificate again, and raise `InputError` if it fails."""
        return check_run(self._stored, data, model)


def load(run: Run | str | os.PathLike[str], model: OwnModel | None = None) -> nn.Module:
    """Load a run's model as of its last finished epoch, in eval mode.

    This is the torch model. The run's integer model, if it has one, is rounded from it.

    A run stores no code, and never imports any. If it trained a model of your own, pass a fresh
    one as `model`, or its factory as `"package.module:factory"`, which gets the run's options.
    """
    return load_model(StoredRun(run), model)
