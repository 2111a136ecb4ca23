"""Optimizers for binary networks, which take the gradient at the weights or a worst neighbour."""

from boldsam.optim._boolean import BOLD, BOLDSAM, Bop
from boldsam.optim._report import StepReport
from boldsam.optim._rules import FlipRule
from boldsam.optim.probes import EuclideanBall, HammingBall, Probe, RandomFlips
from boldsam.optim.radius import ExponentialDecay, TargetSharpness
from boldsam.optim.sam import SAM
from boldsam.optim.trainers import distribute, passes

__all__ = [
    "BOLD",
    "BOLDSAM",
    "SAM",
    "Bop",
    "EuclideanBall",
    "ExponentialDecay",
    "FlipRule",
    "HammingBall",
    "Probe",
    "RandomFlips",
    "StepReport",
    "TargetSharpness",
    "distribute",
    "passes",
]
