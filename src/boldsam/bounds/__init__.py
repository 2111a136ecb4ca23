"""The formulas of the BOLD-SAM paper and of certificates, as plain functions without torch.

n counts binary weights, k is a Hamming radius, m counts training examples, and logarithms are
natural. Equation numbers are the paper's.
"""

from boldsam.bounds._ball import log_ball_volume, log_ball_volume_brackets, tail_mass
from boldsam.bounds._divergence import binary_kl, clopper_pearson, flip_kl, kl_inverse
from boldsam.bounds._latent import equivalent_radius, expected_flips
from boldsam.bounds._theorems import (
    BestRadius,
    best_radius,
    closed_form_radius,
    compression_bound,
    dro_bound,
    pac_bayes_bound,
    uniform_deviation,
)

__all__ = [
    "BestRadius",
    "best_radius",
    "binary_kl",
    "clopper_pearson",
    "closed_form_radius",
    "compression_bound",
    "dro_bound",
    "equivalent_radius",
    "expected_flips",
    "flip_kl",
    "kl_inverse",
    "log_ball_volume",
    "log_ball_volume_brackets",
    "pac_bayes_bound",
    "tail_mass",
    "uniform_deviation",
]
