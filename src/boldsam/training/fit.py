"""Choosing the callbacks for a run, and taking it from its first epoch to its test score."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import torch

from boldsam._core.spelling import spelt_sources
from boldsam.data import Examples
from boldsam.engine.format.graph import Graph
from boldsam.engine.format.shapes import GraphError
from boldsam.errors import InputError
from boldsam.models.integers import integer_graph, predictor
from boldsam.models.narrowing import narrow_reals
from boldsam.recipe.completing import reals_for, total_epochs
from boldsam.recipe.presets import AS_NEEDED
from boldsam.store import History, Metrics, RunFolder
from boldsam.tasks import Scores
from boldsam.training._band import RadiusAdvice
from boldsam.training._callback import Callback, State
from boldsam.training._figures import StepFigures
from boldsam.training._margins import Margins
from boldsam.training._plot import Plot
from boldsam.training._progress import Reporter
from boldsam.training._saving import Checkpoints
from boldsam.training._search import search_radius
from boldsam.training._steering import steering
from boldsam.training.listening import Mining, MixedBatches
from boldsam.training.loop import Trainer
from boldsam.training.stopping import stopping
from boldsam.training.tensorboard import Board
from boldsam.training.unknown import Unknown
from boldsam.training.world import World


class _Logs(Callback):
    """Writes the run's plot and TensorBoard log after each epoch, and with the test scores."""

    def __init__(self, world: World, logs: Sequence[Plot | Board]) -> None:
        self._world, self._logs = world, logs

    def on_epoch_end(self, state: State) -> None:
        self.write(state.history, None)

    def write(self, history: History, test: Scores | None) -> None:
        def write_each() -> None:
            for log in self._logs:
                log.write(history, test)

        self._world.on_first(write_each)


def train_to_end(
    trainer: Trainer,
    test: Examples,
    bare: Graph,
    folder: RunFolder,
    own: Sequence[Callback],
    quiet: bool,
    unknown: Unknown | None = None,
) -> None:
    """Train the remaining epochs, score the model on the test data, and store the finished run.

    `bare` is the graph of the run's file, without its nodes.
    """
    recipe, world = trainer.recipe, trainer.world
    fit = partial(_fit, home=folder.path, own=own, quiet=quiet)
    with ExitStack() as stack:
        has_board = recipe.tensorboard and not world.rank
        boards = [stack.enter_context(closing(Board(folder)))] if has_board else []
        logs, more = _Logs(world, [Plot(folder), *boards]), dict[str, Any]()
        if recipe.k == "search":
            state, more["search"] = search_radius(trainer, folder, own, fit)
        else:
            is_advised = recipe.method == "bold-sam" and recipe.posterior != "bernoulli"
            is_advised &= recipe.mix == 1 and recipe.k != AS_NEEDED  # The band holds only then.
            state = fit(trainer, folder, last=[logs, *[RadiusAdvice()] * is_advised])
        if state._kept_epoch is not None:
            more["kept_epoch"] = state._kept_epoch
        graph = world.on_first(partial(_in_integers, trainer, bare, folder))
        predict: Callable[[Examples], Any] = partial(_final_prediction, trainer)
        if graph:
            more["is_integer"], predict = True, _packed_predictor(trainer, graph)
        elif recipe.budget:
            narrow_reals(trainer.model, reals_for(recipe))
        if (graph or trainer.posterior or recipe.budget) and len(held := trainer.validation):
            more["validation"] = trainer.task.scores(predict(held), held.labels)
        prediction = predict(test)
        if counts := trainer.task.confusions(prediction, test.labels):
            more["confusions"] = counts
        scores = trainer.task.scores(prediction, test.labels)
        if isinstance(batches := trainer.batches, MixedBatches):
            own_graph = graph or batches.listening.graph_of(trainer.model)
            measure = partial(batches.listening.measure, own_graph, test)
            more["events"], heard = world.on_first(measure)
            scores |= heard
        if unknown:
            finish = partial(unknown.finish, trainer, test, folder)
            more["alarm"], scores["unknown"] = world.on_first(finish)
        metrics = Metrics(epochs=state.history, test=scores, **more)
        logs.write(metrics.epochs, metrics.test)
        parts = trainer.model, trainer.posterior, metrics, state._margins
        world.on_first(partial(folder.finish, *parts))


def _in_integers(trainer: Trainer, bare: Graph, folder: RunFolder) -> Graph | None:
    """Make the run's integer model and store it, if the run is to have one."""
    if (recipe := trainer.recipe).arithmetic != "integer":
        return None
    batches = (own.x for own in trainer.batches.epoch(torch.Generator().manual_seed(recipe.seed)))
    try:
        graph = integer_graph(trainer.model, bare, recipe.budget, batches)
        folder.write_integers(graph)
    except (GraphError, InputError) as error:  # That must not cost the run its training.
        warnings.warn(f"the model stays in floats: {error}", stacklevel=2)
        return None
    return graph


def _packed_predictor(trainer: Trainer, graph: Graph) -> Callable[[Examples], Any]:
    predict = predictor(graph, trainer.task)
    return lambda examples: trainer.world.on_first(partial(predict, examples.inputs))


def _fit(
    trainer: Trainer,
    folder: RunFolder,
    *,
    home: Path,
    own: Sequence[Callback],
    quiet: bool,
    last: Sequence[Callback] = (),
) -> State:
    """Run the loop with the built-in callbacks and the user's, from `folder`'s last saved epoch."""
    recipe, model, world = trainer.recipe, trainer.model, trainer.world
    sizes = total_epochs(recipe), trainer.batches.steps
    state = State(recipe, model, trainer.optimizer, home, world.rank, *sizes)
    first = [StepFigures(world), Margins(trainer), *steering(trainer), *stopping(trainer), *own]
    first += [Mining(trainer.batches)] if isinstance(trainer.batches, MixedBatches) else []
    checkpoints = Checkpoints(trainer, folder, first)
    checkpoints.restore(state)
    progress = [] if quiet else [Reporter(_heading(trainer, home, folder.path != home))]
    trainer.run(state, [*first, checkpoints, *progress, *last])
    return state


def _heading(trainer: Trainer, home: Path, is_trial: bool) -> str:
    """Return the line that says what is about to be trained, on what, and where it is stored."""
    recipe, device, ranks = trainer.recipe, next(trainer.model.parameters()).device, trainer.world
    how = f" at k = {recipe.k:,}" if is_trial else ""
    how += " as needed" * (recipe.k == AS_NEEDED)
    how += f", as the posterior {recipe.posterior}," * bool(recipe.posterior)
    where = f", on {device.type}" * (device.type != "cpu")
    where += f", in {ranks.size} processes" * (ranks.size > 1)
    return (
        f"Training {recipe.model} with {recipe.method}{how} on {len(trainer.batches.train):,} "
        f"examples of {spelt_sources(recipe.data)}{where}, into {home}"
    )


def _final_prediction(trainer: Trainer, examples: Examples) -> Any:
    if (posterior := trainer.posterior) is None:
        return trainer.predict(examples)
    predict = partial(posterior.predict, preprocess=trainer.preprocess)
    # One rank predicts, since a draw's dropout masks follow the order of the batches.
    return trainer.world.on_first(partial(predict, examples.inputs, trainer.recipe.draws))
