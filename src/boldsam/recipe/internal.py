"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.recipe._complete import PRETRAINED_KEYS, completed, reals_for, total_epochs
from boldsam.recipe._factories import blaming, code_in, imported, parameters_of, pass_again, running
from boldsam.recipe._gather import gather
from boldsam.recipe._reading import Settings, parse_settings, read_toml, to_toml
from boldsam.recipe._recipe import former_defaults, options_for, stored_recipe
from boldsam.recipe._resume import continued
from boldsam.recipe._values import (
    CUSTOM,
    EPOCH_WORDS,
    SELF,
    TIMM,
    is_factory,
    is_own,
    is_pretrained,
    names_a_run,
)
