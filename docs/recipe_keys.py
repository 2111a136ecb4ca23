"""Print the manual's page of recipe keys, from the keys and the presets. `make keys` writes it."""

import json
import sys
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

from boldsam.inputs.sound.kind import Sound
from boldsam.recipe.families import FAMILIES, OWN_MODEL, family_of, keys_of
from boldsam.recipe.keys import KEYS
from boldsam.recipe.presets import FEW_EXAMPLES, METHODS, MOST_EPOCHS, POSTERIORS

MODELS = {name: family_of(name) for name in FAMILIES}
PAGE = """\
# Recipe keys

A [recipe](../guides/training.md#recipes) holds the settings of a run. Give a key by its flag, as
`--set KEY=VALUE`, in a TOML file, or in Python as an argument of `train` or `Recipe`. The guides
to [training](../guides/training.md), [data](../guides/data.md), [splits](../guides/splits.md),
[callbacks and losses](../guides/callbacks.md), [posteriors](../guides/posteriors.md) and
[devices](../guides/devices.md) say more about each.

A default marked * [follows the model, the method, the data or the machine](#defaults-by-model). A
run's `recipe.toml` shows what it got.

<!-- `make keys` writes this page, from src/boldsam/recipe. -->

| Key | Flag | Value | Default | Meaning |
|---|---|---|---|---|
{keys}

## Defaults by model

Each row overrides the table above. `crop` is a share of the image's side, and colour images are
flipped wherever it is above 0. Below {few:,} training examples, `batch_size` is 64 and `epochs` is
at least 40. `resnet-budget`, `separable`, `resnet-1d`, `causal` and `mlp-binary` train on the
`linear` schedule.
On little data the first two train for enough epochs to see {shown:,} images or {sounds:,}
sounds, and the third {windows:,} windows, in {most} epochs at most. On a larger table
`mlp-binary` has a `batch_size` of {table.batch_size}, and sees {table.examples_shown:,} rows,
in {table.epochs} to {table.most_epochs} epochs.
[Results](../results/accuracy.md#tuning) says which values were tuned.

| Model | `width` | `epochs` | `crop` | For a method or posterior |
|---|---|---|---|---|
{models}

A value for `bold`, `ste` or `fp` holds for its `-sam` form too. Those for `bold-sam` do
not hold with `k = as-needed` or `harden`. The values for few examples hold
up to {few:,}, with no posterior. They are what
[the search](../results/robustness.md#the-search) chose.

## Defaults by method and posterior

A model's value wins over these.

| Name | Defaults |
|---|---|
{methods}
"""


def shown(value: Any) -> str:
    return "" if value in (None, []) else json.dumps(value).strip('"')


def listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"`{key}` {shown(value)}" for key, value in values.items())


def by_scope(tuned: Mapping[str, Mapping[str, Any]]) -> str:
    return "; ".join(f"{scope}: {listed(values)}" for scope, values in tuned.items())


def table(rows: Iterable[Iterable[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def key_rows() -> Iterable[list[str]]:
    varied = {"model", "width", "epochs", "batch_size", "crop", "flip", "autocast", "threads"}
    varied |= {"method", "schedule", "stages", "k_split", "mix", "arithmetic", "exposure"}
    for model in MODELS.values():
        varied = varied.union(*model.tuned.values(), *model.on_few_examples.values())
    varied = varied.union(*(one.defaults for one in (*METHODS.values(), *POSTERIORS.values())))
    for name, field in KEYS.items():
        flag = "" if field.key.flag is None else f"`--{name.replace('_', '-')}`"
        form = field.form.removesuffix(" to 2147483647")
        usual = "integer" if name == "arithmetic" else field.default
        default = f"{shown(usual)} {'*' * (name in varied)}".strip()
        yield [f"`{name}`", flag, form, default, field.key.help]


def model_rows() -> Iterable[list[object]]:
    for name, model in [*((f"`{n}`", m) for n, m in MODELS.items()), ("Your own", OWN_MODEL)]:
        crop = Fraction(model.crop)
        yield [name, keys_of(model.size)["width"] or "", model.epochs, crop, by_scope(model.tuned)]
        if model.on_few_examples:
            yield [f"{name}, on few examples", "", "", "", by_scope(model.on_few_examples)]


def method_rows() -> Iterable[list[str]]:
    yield from (
        [f"`{name}`", listed(one.defaults)] for name, one in METHODS.items() if one.defaults
    )
    for name, kind in POSTERIORS.items():
        flat = f"; if flat, {listed(kind.flat)}" if kind.flat else ""
        yield [f"`{name}`", listed(kind.defaults) + flat]


if __name__ == "__main__":
    parts = {"keys": key_rows(), "models": model_rows(), "methods": method_rows()}
    tables = {name: table(rows) for name, rows in parts.items()}
    budget = {"shown": MODELS["resnet-budget"].examples_shown, "most": MOST_EPOCHS}
    budget |= {"table": MODELS["mlp-binary"]}
    budget |= {"sounds": Sound.most_shown, "windows": MODELS["resnet-1d"].examples_shown}
    sys.stdout.buffer.write(PAGE.format(few=FEW_EXAMPLES, **budget, **tables).encode())
