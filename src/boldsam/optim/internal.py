"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.optim._balls import SPLITS, Probe, aim, check_probe, visiting
from boldsam.optim._inspection import euclidean_radius, pending_report, runs_only_probed
from boldsam.optim._methods import build_optimizer
from boldsam.optim._probes import carrying, gradient, largest, sign_changes
from boldsam.optim._probing import ProbingOptimizer
from boldsam.optim._radius import bits_at, check_non_negative
from boldsam.optim._rider import Rider
from boldsam.optim._sam import Probed, claimed_bits
from boldsam.optim._snapshots import SavedBuffers, save_random_state, seed_generators
