"""Export a torch model as a packed file, C source, ONNX or QONNX."""

from boldsam.export.saving import FORMATS, save

__all__ = ["FORMATS", "save"]
