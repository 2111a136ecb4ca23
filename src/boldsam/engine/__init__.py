"""Running packed models, without torch."""

from boldsam.engine._model import PackedModel, load
from boldsam.engine._native.targets import kernel_names

__all__ = ["PackedModel", "kernel_names", "load"]
