"""Training runs: the recipe, the one loop, and the folder that keeps a run."""

from boldsam.runs._compare.entry import compare
from boldsam.runs._evaluate import evaluate
from boldsam.runs._run import Run, load
from boldsam.runs._train import train

__all__ = ["Run", "compare", "evaluate", "load", "train"]
