"""Running packed models, without torch."""

from boldsam.engine.events.trigger import Listener
from boldsam.engine.llvm.targets import kernel_names
from boldsam.engine.model import PackedModel, load

__all__ = ["Listener", "PackedModel", "kernel_names", "load"]
