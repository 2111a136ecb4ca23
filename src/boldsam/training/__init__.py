"""The one training loop. Whatever joins it is a `Callback`: `train(callbacks=[...])`."""

from boldsam.training._callback import Callback, State

__all__ = ["Callback", "State"]
