"""`boldsam train`."""

import boldsam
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
        details = {"run": str(run.path), "recipe": run.recipe, "last_epoch": run.history[-1]}
        more = {"search": run.search, "validation": run.validation, "kept_epoch": run.kept_epoch}
        print_json(run.result | details | {key: v for key, v in more.items() if v or v == 0})
        return
    if run.search and "rmse" in run.result:
        rows = [
            [f"{row['k']:,}", f"{row['validation_rmse']:.6g}", "chosen" * row["chosen"]]
            for row in run.search
        ]
        print_table(["k", "Validation RMSE", ""], rows)
    elif run.search:
        rows = [
            [
                f"{row['k']:,}",
                f"{row['validation_accuracy']:.2%}",
                f"{row['validation_nll']:.3f}",
                f"{row['train_accuracy']:.2%}",
                f"{row['sharpness'] or 0:.3f}",
                "chosen" * row["chosen"],
            ]
            for row in run.search
        ]
        print_table(["k", "Validation", "NLL", "Training", "Sharpness", ""], rows)
    print(f"{run.path}: {score_line(run.result)}")
