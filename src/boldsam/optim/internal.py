"""What the other packages may use beside the public names. It can change in any release."""

from boldsam.optim._balls import SPLITS, check_probe
from boldsam.optim._hooks import StepHooks
from boldsam.optim._methods import build_optimizer
from boldsam.optim._probes import carrying, displaced, gradient, largest, sign_changes
from boldsam.optim._probing import ProbingOptimizer
from boldsam.optim._radius import bits_at
from boldsam.optim._sam import Probed, refuse_boolean_weights
from boldsam.optim._snapshots import SavedBuffers, holding, save_random_state, seed_generators
from boldsam.optim._targets import BoundProbe
from boldsam.optim._trainers import euclidean_radius, pending_report, runs_only_probed
