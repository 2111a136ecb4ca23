"""Where earlier releases' pickles look for `StepHooks`."""

from boldsam.optim._hooks import StepHooks as Rider  # noqa: F401
