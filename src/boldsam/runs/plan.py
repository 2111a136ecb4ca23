"""Turning the user's recipe and the data into a complete plan. Nothing later decides a setting."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from boldsam.data import Data, Examples
from boldsam.engine.events.trigger import LONGEST_EVENTS
from boldsam.engine.format.deflating import compressed
from boldsam.engine.format.graph import Graph
from boldsam.engine.plan.narrow import narrowed
from boldsam.examples.labelled import digest_of, unread
from boldsam.export.saving import graph_of
from boldsam.inputs.kind import InputKind
from boldsam.inputs.kinds import kind_of
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.inputs.sound.background import Background
from boldsam.migrations.own_models import rules_for_own_models
from boldsam.models.budget import Spare, cost_of, within_budget
from boldsam.models.integers import arithmetic_for
from boldsam.nn.outputs import as_logits
from boldsam.nn.weights import weights_of
from boldsam.recipe import Recipe
from boldsam.recipe.completing import completed, reals_for
from boldsam.runs._inputs import harmful_defaults, with_input_defaults
from boldsam.runs._listening import background_for, with_background_class
from boldsam.runs._trained_start import trained_start, with_gentle_rates, with_settings_of
from boldsam.runs.devices import machine_defaults, resolved
from boldsam.runs.exporting import source_of
from boldsam.runs.lineage import earlier_runs, marks_of, unlabelled_for
from boldsam.splits.dealing import strata
from boldsam.splits.division import Split, divided
from boldsam.splits.seen import spelt_positions
from boldsam.store import Origin, StoredRun
from boldsam.tasks import Task, task_for
from boldsam.tasks.alarm import Alarm, require_enough
from boldsam.training.unknown import UNKNOWN_RAM, UNKNOWN_WORK, bytes_for_unknown, with_ranges

_LONGEST_EXPONENT = -29  # In digits.
# These say where a run goes, and are no part of what it stores.
NO_PLACE = dict.fromkeys(("out", "resume", "overwrite"))


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that is decided about a run before its model is built.

    Attributes:
        recipe: Every setting that the run uses.
        sha256: The data's digest.
        input_shape: The shape of one example, as the model takes it.
        earlier: The `init` and `teacher` runs, by those keys.
        unlabelled: Further examples for the teacher to label, with where they came from.
        read_outputs: Turns the outputs of a user's model, or of a teacher, into logits.
        kept_real: Names further layers of a user's model that are not converted.
        harmful: The default augmentations that were left out.
        background: The recordings without the words, if the model is to listen for those.
    """

    recipe: Recipe
    data: Data
    sha256: str
    split: Split
    preprocessing: Preprocessing
    input_shape: tuple[int, ...]
    earlier: Mapping[str, StoredRun]
    unlabelled: tuple[np.ndarray, Origin] | None = None
    read_outputs: Callable[[Tensor], Tensor] = as_logits
    kept_real: Callable[[nn.Module], list[str]] = lambda model: []
    harmful: Sequence[str] = ()
    background: Background | None = None

    @cached_property
    def train(self) -> Examples:
        return self.split.parts(self.data)[0]

    @cached_property
    def validation(self) -> Examples:
        return unread(self.data.train, self.split.validation)

    @cached_property
    def test(self) -> Examples:
        return unread(self.data.test, self.split.test)

    @cached_property
    def kind(self) -> InputKind:
        return kind_of(self.data, self.recipe)

    @cached_property
    def task(self) -> Task:
        return task_for(self.recipe.task).fitted(self.train.labels, self.data.classes)

    @property
    def scored(self) -> str | None:
        """The positions of the test examples that count, as short text. None if all do."""
        return spelt_positions(self.split.test) if len(self.test) < len(self.data.test) else None

    @property
    def bare_graph(self) -> Graph:
        """The graph of this run's file, with no nodes and no `unknown`, at its longest."""
        stored = self.recipe | {"copies": self.recipe.copies, "reader": self.recipe.reader}
        # The background is not read yet, and any other digest takes as many bytes as its own.
        heard = self.sha256[::-1] if self.recipe.background else None
        classes = tuple(self.data.classes)
        source = source_of(stored, self.sha256, self.scored, heard)
        graph = Graph(self.input_shape, [], (len(classes),), classes, self.preprocessing, source)
        graph = replace(graph, events=LONGEST_EVENTS if self.recipe.background else None)
        if self.preprocessing.exponent is not None and self.recipe.arithmetic == "integer":
            graph = replace(graph, exponents=(self.preprocessing.exponent, _LONGEST_EXPONENT))
        return graph

    @property
    def header_bytes(self) -> int:
        """The bytes that a file spends on its classes, preprocessing, source and `unknown`."""
        if not (self.recipe.unknown and self.recipe.budget):
            return len(compressed(self.bare_graph.interface(), {}))
        interface = replace(self.bare_graph, alarm=self.unknown).interface()
        return len(compressed(interface, {})) + bytes_for_unknown(self.recipe.budget)

    @property
    def unknown(self) -> Alarm:
        """The alarm of `unknown`, before its threshold is set."""
        alarm = Alarm(np.pi, self.recipe.unknown or 0.0)
        return with_ranges(alarm, self.preprocessing, self.train, self.validation)

    def file_of(self, model: nn.Module, classes: Sequence[str], alarm: Alarm) -> Graph:
        """Return the graph that an export of this run's model would write."""
        graph = graph_of(model, self.input_shape, tuple(classes), self.preprocessing, alarm)
        source = source_of(self.recipe, self.sha256, self.scored)
        return replace(narrowed(graph, reals_for(self.recipe)), data=source)

    def in_words(self) -> list[str]:
        """Say how the inputs are read, and which model a budget has picked."""
        recipe, lines = self.recipe, self.kind.in_words(self.data, self.preprocessing, self.recipe)
        lines += [self.background.in_words()] if self.background else []
        if self.harmful:
            lines.append(
                f"Not augmenting with {', '.join(self.harmful)}: that would change labels."
            )
        if recipe.budget:
            cost = cost_of(recipe, self.input_shape, len(self.data.classes))
            size = f"stages {recipe.stages}" if recipe.stages else f"width {recipe.width}"
            lines.append(
                f"For {recipe.budget:,} bytes: {recipe.model} with {size}. Its file takes at most "
                f"{cost.bytes + self.header_bytes:,} bytes, and an example {cost.binary:,} binary "
                f"and {cost.real:,} real multiply-adds."
            )
        return lines


def plan_for(
    given: Recipe, data: Data, model: nn.Module | None = None, twin: Plan | None = None
) -> Plan:
    """Plan a new run: split the data, fit its preprocessing, and fill in every default.

    Args:
        model: The caller's own, if it is passed as an object.
        twin: A plan whose split this one shares, such as that of the run which it will teach.
    """
    earlier, device = earlier_runs(given, None), resolved(given.device)
    if model is not None and "device" not in given:  # It is trained in place, so it stays there.
        device = str(next(model.parameters(), torch.empty(0)).device)
    data = with_background_class(data, given)
    start = trained_start(earlier.get("init"), given, data)
    given = with_settings_of(start, given, data) if start else given
    asked, given = given, with_input_defaults(given, data, earlier) | NO_PLACE | {"device": device}

    split = twin.split if twin else divided(data, given, marks_of(earlier, data, given))
    train = _checked_parts(data, split, given)
    kind = kind_of(data, given)
    given |= kind.after_split(asked, given, data, split, earlier)
    fitted = kind.fit(data, train, given, earlier)
    fitted = fitted.with_scales_of(start.preprocessing) if start else fitted
    shape = fitted(train.inputs[:1]).shape[1:]
    more = unlabelled_for(given, data, fitted, None)
    sha256 = twin.sha256 if twin else digest_of(data)
    given |= {"arithmetic": arithmetic_for(given, fitted)}
    plan = Plan(given, data, sha256, split, fitted, shape, earlier, more)

    if given.unknown:
        task_for(given.task).require_classes("unknown")
        require_enough(len(split.validation), given.unknown, "to validate", "Raise --validation")
    if given.budget:
        spare = Spare()
        if given.unknown:
            spare = Spare(bytes_for_unknown(given.budget), UNKNOWN_RAM, UNKNOWN_WORK[given.target])
        given = within_budget(given, plan.bare_graph, plan.header_bytes, spare)
    examples = (given.train_size or len(data.train)) + (len(more[0]) if more else 0)
    weights, machine = None if model is None else weights_of(model), machine_defaults(device)
    recipe = completed(given, kind, shape, examples, weights, machine)
    if harmful := harmful_defaults(recipe, given, kind, train, fitted):
        recipe = kind.without(recipe, harmful)
    recipe = with_gentle_rates(start, recipe, given, examples) if start else recipe
    return replace(
        plan, recipe=recipe, harmful=harmful, background=background_for(given, fitted, None)
    )


def stored_plan(run: StoredRun, recipe: Recipe, given: Recipe, data: Data, split: Split) -> Plan:
    """Return the plan of a run that is resumed. `given` may say where its sources have moved."""
    record, fitted = run.record, run.preprocessing
    sources = earlier_runs(given, run), unlabelled_for(given, data, fitted, run)
    data = with_background_class(data, recipe)
    plan = Plan(recipe, data, record.data.sha256, split, fitted, run.input_shape, *sources)
    plan = replace(plan, background=background_for(given, fitted, run))
    return replace(plan, **rules_for_own_models(record.own_model_rules))


def _checked_parts(data: Data, split: Split, recipe: Recipe) -> Examples:
    """Return the training examples, after checking that they and the other parts are of use."""
    train, validation = split.parts(data)
    task_for(recipe.task).fitted(train.labels, data.classes)
    scored = {"test": data.test, **({"validation": validation} if recipe.validation else {})}
    for name, part in scored.items() if train.groups is not None else ():
        if len(absent := np.setdiff1d(strata(data.train.labels), strata(part.labels))):
            lack = f"has no example of {data.classes[absent[0]]!r}" if len(part) else "is empty"
            warnings.warn(f"there are so few groups that the {name} data {lack}", stacklevel=5)
            break
    return train
