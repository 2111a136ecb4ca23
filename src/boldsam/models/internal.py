"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.models._budget import (
    Cost,
    Storage,
    best_stages,
    mlp_binary_cost,
    mlp_cost,
    mlp_widths,
    resnet_cost,
    series_cost,
    series_stages,
)
from boldsam.models._from_recipe import built_in, fit_units
from boldsam.models._narrow import narrow_reals
from boldsam.models._own import own_model
from boldsam.models._resnet import is_all_fused
from boldsam.models._resnet_budget import whiten_stem
