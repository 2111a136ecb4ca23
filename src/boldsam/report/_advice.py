"""Sentences that every task's view draws from a run's figures: on its split, and on its fit."""

from collections.abc import Callable

import numpy as np

from boldsam.data import Examples
from boldsam.report.case import Advice, Case

# A model underfits if its training error is over this share of its validation error.
_UNDERFIT = 0.6
_STRETCH = 4  # The last of so many parts of a run is compared with what came before.
_LEAST_GAIN, _NOTABLE_LOSS = 0.03, 0.15  # Shares of the validation error.
_NEGLIGIBLE = 0.005  # A share of the first epoch's training error.


def interval_line(case: Case, score: str) -> str:
    """Say what the interval covers, which depends on the test data's groups."""
    line = f"The interval is where the {score} would lie on much more data of the same sort."
    if case.inspection is None:
        return f"{line} It takes the examples as independent, so with groups it is too narrow."
    if (groups := case.inspection.parts["test"].groups) is None:
        return line
    if (count := len(np.unique(groups))) == 1:
        return f"{line} All test examples are of one group, so it says nothing of other groups."
    return f"{line} It allows for the test examples coming from only {count:,} groups."


def split_lines(case: Case) -> list[str]:
    """Say what the score was measured on, and how that was kept apart from the training data."""
    found, run, source = case.inspection, case.run, case.source
    if case.is_of_recordings:
        return [f"The test data is {source}. If training heard any of it, the score is too good."]
    if found and found.subject.own_data is None:
        kept = "Any examples that it is known to have trained on are left out."
        unknown = "If it was trained on some of these examples, the score is too good."
        said = kept if found.subject.origin.marks else unknown
        return [f"The test data is {source}, which is not what the model was trained on. {said}"]
    lines = []
    if run:
        data = run.record.data
        lines.append(
            f"Of {source}, {data.train:,} examples trained the model, "
            + f"{data.validation:,} were for validation, " * bool(data.validation)
            + f"and {data.test:,} tested it."
        )
    if found is None:
        return lines
    reading = found.subject.origin.reading
    if reading.test_groups:
        lines.append("The test examples are those of the groups that --test-groups named.")
    elif found.subject.scored.is_set_aside:
        share = "its faults and a fifth of the rest" if case.task.learns_normal else "about a fifth"
        lines.append(f"The data has no test part, so we set {share} aside.")
    else:
        lines.append("The test examples are the data's own test part.")
    if (test := found.parts["test"]).groups is not None:
        lines += _group_lines(case, test)
    elif reading.copies == "together" and reading.reader > 2:
        lines.append("Near copies of an example were kept on one side of each split.")
    return [" ".join(lines)]


def _group_lines(case: Case, test: Examples) -> list[str]:
    """Say whether the model was trained on other examples of the test groups."""
    assert test.groups is not None
    if (trained := case.trained_groups) is None:
        return []
    names = case.group_names(test)
    if trained.isdisjoint(test.groups.tolist()):
        unit = "group" if names else "group or stretch of time"
        return [f"No {unit} has both training and test examples."]
    if not (shared := trained & names.keys()):
        return []
    return [
        f"The model was also trained on {len(shared):,} of the {len(names):,} test groups, so it "
        "may do worse on new groups."
    ]


def fit_advice(case: Case, error: Callable[[float], float], key: str, form: str) -> list[Advice]:
    """Tell from the curves whether more epochs, a larger model or more data would help.

    `key` names the score that each epoch records, and `error` turns that into an error.
    """
    if (run := case.run) is None:
        return []
    epochs = [own for own in run.metrics.epochs if own.get(f"validation_{key}") is not None]
    if not epochs:
        return []
    last, recipe = epochs[-1], run.recipe
    scores = last[f"train_{key}"], last[f"validation_{key}"]
    trained, held = map(error, scores)
    errors = [error(own[f"validation_{key}"]) for own in epochs]
    if held <= _NEGLIGIBLE * error(epochs[0][f"train_{key}"]):
        return []
    both = "{} in training, and {} on validation data".format(*map(form.format, scores))
    advice, late = [], max(1, len(errors) // _STRETCH)
    if held > (1 + _NOTABLE_LOSS) * min(errors) and run.metrics.kept_epoch is None:
        best = epochs[int(np.argmin(errors))]
        reason = (
            f"Validation scored {form.format(best[f'validation_{key}'])} after epoch "
            f"{best['epoch']}, and {form.format(scores[1])} at the end."
        )
        advice.append(Advice("Keep the best epoch", reason, "--keep best"))
    if trained <= _UNDERFIT * held:
        reason = (
            f"The last epoch scored {both}. It knows its own examples far better than new ones."
        )
        return [*advice, Advice("Get more training data", reason)]
    if len(errors) < 2 or held < (1 - _LEAST_GAIN) * min(errors[:-late]):
        reason = f"Validation was still improving when the run ended, after epoch {last['epoch']}."
        reason = reason if len(errors) > 1 else "The run was validated only once."
        advice.append(Advice("Train for longer", reason, f"--epochs {3 * recipe.epochs}"))
    reason = f"The last epoch scored {both}, so the model does not even fit its own examples."
    if recipe.budget:
        return [*advice, Advice("Allow a larger budget", reason, doubled(recipe.budget))]
    flags = f"--width {2 * recipe.width}" if recipe.width and not recipe.stages else ""
    return [*advice, Advice("Use a larger model", reason, flags)]


def doubled(budget: int) -> str:
    return f"--budget {2 * budget if budget % 512 else f'{budget // 512}KiB'}"
