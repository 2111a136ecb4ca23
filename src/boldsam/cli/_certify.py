"""`boldsam certify`."""

import math
from pathlib import Path
from typing import Any

import boldsam
from boldsam._core.text import printable
from boldsam.cli._flags import RecipeFlags, with_recipe_flags
from boldsam.cli._options import JsonFlag, flag, numbers_in, switch
from boldsam.cli._output import print_json, print_table
from boldsam.errors import InputError


@with_recipe_flags
def certify(
    flags: RecipeFlags,
    delta: float | None = flag("P", "The chance that any bound fails; 0.05 by default."),
    fault_rate: list[str] | None = flag(
        "Q",
        "Also certify the error when each bit flips with this chance, such as 0.001 or 0.1%. "
        "Repeatable; the first is the headline, and the one that is trained for.",
    ),
    draws: int | None = flag("N", "The sample behind each PAC-Bayes bound."),
    prior: Path | None = flag("RUN", "Train nothing: certify this run, which has a holdout."),
    check: Path | None = flag("RUN", "Check this run's certificate again."),
    fresh_start: bool = switch(
        "--fresh-start", "Vouch that your own model's first weights never saw this data."
    ),
    as_json: JsonFlag = False,
) -> None:
    """Train on half of the training data, and bound the model's true error with the other half."""
    from boldsam.runs.certifying import train_and_certify
    from boldsam.training.world import is_launched

    if is_launched():
        raise InputError(
            "certify runs in one process: train under torchrun with --set holdout=0.5, and then "
            "run `boldsam certify --prior RUN` by itself"
        )
    rates = numbers_in("--fault-rate", fault_rate or [])
    given = {"delta": delta, "fault_rates": rates or None, "draws": draws}
    options: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    if check is not None:
        _allow_only(
            "--check", flags, ["data", "model"], [*options, *["prior"] * (prior is not None)]
        )
        run = boldsam.Run(check)
        record = run.check_certificate(**flags.settings) | {"checked": True}
    elif prior is not None:
        _allow_only("--prior", flags, ["data", "model", "overwrite"], [])
        run = boldsam.Run(prior)
        record = run.certify(**options, **flags.settings, fresh_start=fresh_start)
    else:
        run, record = train_and_certify(
            flags.config, flags.settings, flags.quiet, options, fresh_start
        )
    if as_json:
        print_json(record | {"run": str(run.path)})
    else:
        _print(run.path, record)


def _allow_only(mode: str, flags: RecipeFlags, allowed: list[str], others: list[str]) -> None:
    """Refuse any recipe flag that is not `allowed` beside the flag `mode`, and all the `others`."""
    given = [*flags.settings, *["config"] * (flags.config is not None), *others]
    if extra := [name for name in given if name not in allowed]:
        raise InputError(f"{mode} takes a finished run as it is: leave out {', '.join(extra)}")


def _rounded_up(bound: float) -> str:
    return f"{math.ceil(bound * 1e4) / 1e4:.2%}"


def _print(path: Path, record: dict[str, Any]) -> None:
    claims = sorted(record["claims"], key=lambda claim: claim["fault_rate"])
    rows = [
        [
            f"{100 * claim['fault_rate']:g}%",
            _rounded_up(claim["bound"]),
            f"{claim['test_error']:.2%}",
            _rounded_up(claim["clopper_pearson"]["bound"]),
            _rounded_up(claim["pac_bayes"]["bound"]),
            str(path / claim["run"]),
        ]
        for claim in claims
    ]
    titles = ["Fault rate", "Certified error", "Test error", "Clopper–Pearson", "PAC-Bayes"]
    print_table([*titles, "Model"], rows)
    print(f"\n{record['statement']}")
    if "copies" in record:
        print(printable(str(record["copies"])))
    if distance := len(record["flips"]):
        print(
            f"The PAC-Bayes bounds are for {path / 'adapted'}, which has {distance} bits flipped."
        )
    else:
        print("Flipping bits to suit the held-out examples did not pay for its KL term, so d = 0.")
    done = "Checked against the run and the data" if "checked" in record else "Every term is in"
    print(f"{done}: {path / 'certificate.json'}")
