"""Print the manual's page of recipe keys. `make keys` writes it."""

import json
import sys

from boldsam.recipe.keys import KEYS
from boldsam.recipe.presets import METHODS, MODELS, OWN_MODEL, POSTERIORS

_INTRODUCTION = """\
# Recipe keys

A recipe holds the settings of a run. Give a key by its flag, as `--set KEY=VALUE`, in a TOML file
with `--config`, or in Python as an argument of `train` or `Recipe`. The guide to
[training](../guides/training.md#recipes) shows each way.

A default marked * follows the model, the method, the data or the machine. The same guide lists
[those defaults](../guides/training.md#defaults), and a run's `recipe.toml` shows what it got.

<!-- Written by `make keys` from src/boldsam/recipe/keys.py. -->

| Key | Flag | Value | Default | Meaning |
|---|---|---|---|---|"""


def overridden() -> set[str]:
    keys = {"model", "method", "width", "epochs", "batch_size", "crop", "flip"}
    keys |= {"autocast", "threads"}
    for model in (*MODELS.values(), OWN_MODEL):
        keys = keys.union(*model.tuned.values(), *model.on_few_examples.values())
    return keys.union(*(preset.defaults for preset in (*METHODS.values(), *POSTERIORS.values())))


def rows() -> list[str]:
    found = []
    for name, _, default, key in KEYS.values():
        flag = "" if key.flag is None else f"`--{name.replace('_', '-')}`"
        shown = "" if default in (None, []) else f"`{json.dumps(default).strip(chr(34))}`"
        shown = (shown + " *" * (name in overridden())).strip()
        form = KEYS[name].form.replace(" from ", ", from ").replace(" to 2147483647", "")
        found.append(f"| `{name}` | {flag} | {form} | {shown} | {key.help} |")
    return found


if __name__ == "__main__":
    sys.stdout.buffer.write("\n".join([_INTRODUCTION, *rows(), ""]).encode())
