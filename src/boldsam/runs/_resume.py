"""What must be the same for a run to continue."""

import warnings

from boldsam.errors import InputError
from boldsam.runs._defaults import OPTIONAL_KEYS
from boldsam.runs._devices import resolved
from boldsam.runs._factories import CUSTOM, is_factory
from boldsam.runs._gather import pass_again
from boldsam.runs._run import Run
from boldsam.runs._settings import Settings

# Where a run goes on is the user's choice, but these two change the rounding.
_HARDWARE = ("device", "threads")


def continued_recipe(run: Run, given: Settings, processes: int) -> Settings:
    """The stored recipe, which every setting that is given again must agree with."""
    stored = run.recipe
    if "device" in given:
        given = given | {"device": resolved(given["device"])}
    # What may have moved is compared by content. Unused keys were dropped at the start.
    free = {
        "data",
        *(stored.keys() & {"init", "teacher"}),
        *_HARDWARE,
        "tensorboard",
        *(OPTIONAL_KEYS - stored.keys()),
    }
    changes = [
        f"{key} is {stored.get(key, 'unset')}, not {value}"
        for key, value in given.items()
        if key not in free and value != stored.get(key) and (value or key in stored)
    ]
    if changes:
        raise InputError(
            f"cannot resume {run.path} with another recipe: its {', and '.join(changes)}. "
            "Leave that out, or start a new run with another --out"
        )
    for key, argument in [("model", "model"), ("method", "optimizer")]:
        if stored[key] == CUSTOM and key not in given:
            raise InputError(
                f"{run.path} used your own {argument}: in Python, pass {argument}= again"
            )
    for key in ("model", "method", "teacher_model"):
        if is_factory(stored.get(key)) and key not in given:
            raise InputError(f"{run.path} used code of your own: {pass_again(key, stored[key])}")
    moved = {key: given[key] for key in _HARDWARE if given.get(key, stored[key]) != stored[key]}
    others = [
        *moved,
        *["processes"] * (processes != run._record["environment"].get("processes", 1)),
    ]
    if moved or (others and run.result is None):
        warnings.warn(
            f"with other {' and '.join(others)}, the run may end on other bits than an "
            "unbroken one",
            stacklevel=3,
        )
    return stored | moved | {key: given[key] for key in given.keys() & {"tensorboard"}}
