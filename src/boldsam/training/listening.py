"""Training a model to listen for words: its batches, what fools it, and its threshold."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldsam.data import Examples
from boldsam.engine.events.answers import Answers
from boldsam.engine.events.held_out import (
    TEST_DEPTHS,
    VALIDATION_DEPTHS,
    calibrated,
    held_out_tracks,
)
from boldsam.engine.events.scoring import Heard
from boldsam.engine.events.trigger import margins_of
from boldsam.engine.format.graph import Graph
from boldsam.engine.plan.narrow import narrowed
from boldsam.export.saving import graph_of
from boldsam.inputs.kind import InputKind
from boldsam.inputs.sound.background import Background
from boldsam.inputs.sound.mixing import Mixing
from boldsam.recipe import Recipe
from boldsam.recipe.completing import reals_for
from boldsam.tasks import Scores
from boldsam.training._callback import Callback, State
from boldsam.training.batches import Batch, Batches
from boldsam.training.world import World

# An epoch has so many examples for each clip or each second of background, within these limits.
_A_CLIP, _A_SECOND, _EPOCH = 100, 3, (1024, 16384)
_MOST_MINED, _MINED_SHARE, _SEARCHES_KEPT = 1000, 0.05, 4
_MOST_VALIDATED = 200  # Clips.
_MOST_MISSED = 0.5


def _answers(graph: Graph) -> Answers:
    return Answers(graph, threads=torch.get_num_threads())


@dataclass(frozen=True, eq=False)
class Listening:
    """What a run needs, beside its training clips, to learn to listen for them."""

    recipe: Recipe
    front_end: Any
    classes: Sequence[str]  # The words, and then the background.
    background: Background
    held_words: Examples

    def validation(self) -> Examples:
        """Return windows to score in each epoch: held-out words in noise, and background."""
        words, part = (
            self.held_words.take(np.arange(len(self.held_words))[:_MOST_VALIDATED]),
            self.background.validation,
        )
        laid = list(part.with_words(words.inputs, VALIDATION_DEPTHS))
        others = list(part.excerpts(3 * len(laid), self.front_end.samples))
        inputs = np.array([samples for _, samples in laid] + others, np.int16)
        labels = [words.labels[row] for row, _ in laid] + [len(self.classes) - 1] * len(others)
        return Examples(inputs.reshape(-1, self.front_end.samples), np.array(labels, np.int64))

    def graph_of(self, model: nn.Module) -> Graph:
        """Return the graph that an export in floats would write."""
        graph = graph_of(model, self.front_end.shape, tuple(self.classes), self.front_end)
        return narrowed(graph, reals_for(self.recipe))

    def measure(self, graph: Graph, test: Examples) -> tuple[dict[str, Any], Scores]:
        """Set the threshold on validation data. Returns that record, and the test's figures."""
        answers, rate = _answers(graph), float(self.recipe.false_alarms or 1)
        held = self.background.validation
        settings, vouched = calibrated(answers, self.held_words, held, self.classes, rate)
        if vouched > rate:
            whole = sum(part.seconds for part in self.background[:3]) / 3600
            warnings.warn(
                f"the {held.seconds / 60:.3g} minutes of background that set the threshold can "
                f"vouch only for {vouched:.3g} false alarms an hour, so the threshold for {rate:g} "
                f"is extrapolated. To measure it, give {whole * vouched / rate:.3g} hours in all",
                stacklevel=2,
            )
        tracks = held_out_tracks(answers, test, self.background.test, TEST_DEPTHS)
        scores = Heard(tracks, self.classes, settings).scores()
        if (scores["missed"] or 0) > _MOST_MISSED:
            warnings.warn(
                f"at the threshold for {rate:g} false alarms an hour, most words are missed: give "
                "more clips and more background, see that the background holds none of the words, "
                "or raise --false-alarms",
                stacklevel=2,
            )
        record = {"hours": held.seconds / 3600, "vouched": vouched, "curve": scores.pop("curve")}
        return settings | record, scores


class MixedBatches(Batches):
    """Makes every batch anew, from the clips and the background."""

    def __init__(
        self, listening: Listening, clips: Examples, kind: InputKind, like: Tensor, world: World
    ) -> None:
        super().__init__(clips, kind, listening.front_end, listening.recipe, like, world)
        self.listening, self.hard = listening, np.empty(0, np.int64)
        size = max(_A_CLIP * len(self.train), _A_SECOND * listening.background.train.seconds)
        self.size = listening.recipe.batch_size
        self.steps = max(1, int(np.clip(size, *_EPOCH)) // self.size)

    @cached_property
    def mixing(self) -> Mixing:
        own = self.listening
        return Mixing(own.front_end, self.train, own.background.train, own.recipe.augment or ())

    def epoch(self, generator: torch.Generator) -> Iterator[Batch]:
        seed = int(torch.randint(2**31, (), generator=generator))
        draws = np.random.default_rng([seed, self._world.rank])
        labels = np.append(self.train.labels, len(self.listening.classes) - 1)
        for _ in range(self.steps):
            x, rows = self.mixing.batch(self.size // self._world.size, self.hard, draws)
            x_sent = torch.from_numpy(x).to(self._like, non_blocking=True)
            yield Batch(x_sent, self._sent(labels[rows]), None, torch.from_numpy(rows))


class Mining(Callback):
    """Before each epoch, runs the model along the background to find the windows that fool it."""

    def __init__(self, batches: MixedBatches) -> None:
        self._batches, self._found = batches, list[np.ndarray]()

    def on_epoch_start(self, state: State) -> None:
        if state.epoch > 1:
            draws = np.random.default_rng([state.recipe.seed, state.epoch])
            self._found = [*self._found, self._search(state.model, draws)][-_SEARCHES_KEPT:]
        self._batches.hard = np.concatenate([np.empty(0, np.int64), *self._found])

    def _search(self, model: nn.Module, draws: np.random.Generator) -> np.ndarray:
        """Return the last frames of the windows with the highest peaks of score."""
        listening, scores, ends = self._batches.listening, [], []
        answers, frames = _answers(listening.graph_of(model)), listening.front_end.shape[1]
        for x, places in self._batches.mixing.searched(draws):
            own = margins_of(answers.on_frames(x)).max(axis=1)
            padded = np.pad(own, 1, constant_values=-np.inf)
            peaks = np.flatnonzero((own > padded[:-2]) & (own >= padded[2:]))
            scores.append(own[peaks])
            ends.append(places[frames - 1 + peaks * answers.frames_apart])
        count = sum(map(len, scores))
        most = min(_MOST_MINED, max(1, round(_MINED_SHARE * count)))
        return np.concatenate(ends)[np.argsort(-np.concatenate(scores), kind="stable")[:most]]

    def state_dict(self) -> dict[str, Any]:
        return {"found": list(map(torch.from_numpy, self._found))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._found = [own.numpy() for own in state_dict["found"]]
