"""Training a run, opening a stored one, and scoring it."""

from boldsam.runs._evaluate import evaluate
from boldsam.runs._run import Run, load
from boldsam.runs._train import train

__all__ = ["Run", "evaluate", "load", "train"]
