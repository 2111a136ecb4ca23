"""The warning that k is too small to matter, or so large that it costs accuracy."""

import warnings

from boldsam.recipe import Recipe
from boldsam.store import History
from boldsam.training._callback import Callback, State

# The paper allows up to 0.5, but on Fashion-MNIST accuracy has fallen far by then.
LOW, HIGH = 0.01, 0.25
# A B_k below LOW still counts while it is this share of the loss.
_LEAST_SHARE = 0.02
_EPOCHS = 3


def _advice(epochs: History, recipe: Recipe) -> str | None:
    """Say how to change k if the sharpness was out of its useful band in all of these epochs."""
    if any(epoch["sharpness"] is None for epoch in epochs):
        return None
    setting = "target_sharpness" if recipe.k == "auto" else "k"
    if all(epoch["sharpness"] > HIGH for epoch in epochs):
        return f"above {HIGH}, where the probe costs accuracy: lower {setting}"
    is_low = all(e["sharpness"] < min(LOW, _LEAST_SHARE * e["train_loss"]) for e in epochs)
    if is_low and not recipe.k_decay:  # A decaying k is meant to end low.
        return f"below {LOW}, where the probe changes little: raise {setting}"
    return None


class RadiusAdvice(Callback):
    """Warns if k is too small or too large for three epochs in a row.

    It warns only in the first such epoch of the history, so a resumed run does not repeat it.
    """

    def on_epoch_end(self, state: State) -> None:
        ends = range(_EPOCHS, len(state.history) + 1)
        advice = [_advice(state.history[end - _EPOCHS : end], state.recipe) for end in ends]
        if advice and advice[-1] and not any(advice[:-1]):
            other = "" if state.recipe.k == "auto" else ", or use --k auto"
            warnings.warn(
                f"for {_EPOCHS} epochs the batch sharpness B_k has been {advice[-1]}{other}",
                stacklevel=8,
            )
