"""From a torch model to a packed file, ONNX or QONNX."""

from boldsam.export.saving import FORMATS, save

__all__ = ["FORMATS", "save"]
