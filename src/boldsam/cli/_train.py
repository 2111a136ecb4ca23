"""`boldsam train`."""

import shlex
from pathlib import Path

import boldsam
from boldsam._core.text import printable
from boldsam.cli._flags import RecipeFlags, with_recipe_flags
from boldsam.cli._options import JsonFlag
from boldsam.cli._output import launched_rank, print_json, print_table, score_line


@with_recipe_flags
def train(flags: RecipeFlags, as_json: JsonFlag = False) -> None:
    """Train a model, store the run, and score it on the test data. It runs under torchrun too."""
    run = boldsam.train(flags.config, quiet=flags.quiet, distributed=True, **flags.settings)
    assert run.result is not None
    if launched_rank():
        return
    if as_json:
        details = {
            "run": str(run.path),
            "recipe": run.recipe,
            "last_epoch": run.history[-1] if run.history else None,
        }
        more = {"search": run.search, "validation": run.validation, "kept_epoch": run.kept_epoch}
        print_json(run.result | details | {key: v for key, v in more.items() if v or v == 0})
        return
    if run.search:
        from boldsam.tasks import task_of_scores

        columns = {"k": ("k", "{:,}")} | task_of_scores(run.result).search_columns
        rows = [
            [
                *(form.format(row[key] or 0) for key, (_, form) in columns.items()),
                "chosen" * row["chosen"],
            ]
            for row in run.search
        ]
        print_table([*(title for title, _ in columns.values()), ""], rows)
    print(f"{run.path}: {score_line(run.result)}")
    _print_weak_points(run.path)


def _print_weak_points(path: Path) -> None:
    """Name the weakest class and the commonest confusion, and give the command for the report."""
    from boldsam.evaluation.confusion import Confusion
    from boldsam.recipe.values import is_factory
    from boldsam.store import StoredRun

    run = StoredRun(path)
    for line in Confusion(run.classes, run.metrics.confusions).in_words():
        print(printable(line))
    own = ["--model", run.recipe.model] * is_factory(run.recipe.model)
    print(f"To see where it fails: {shlex.join(['boldsam', 'report', str(path), *own])}")
