"""From a torch model to a packed file, ONNX or QONNX."""

from boldsam.export._save import FORMATS, save

__all__ = ["FORMATS", "save"]
