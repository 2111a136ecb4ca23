"""The training loop. Code of your own joins it as a `Callback`: `train(callbacks=[...])`."""

from boldsam.training._callback import Callback, State

__all__ = ["Callback", "State"]
