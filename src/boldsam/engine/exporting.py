"""Choosing an export's format, and writing the formats that need no torch."""

import re
import warnings
from pathlib import Path

from boldsam._core.checks import check_name
from boldsam._core.files import write_atomically
from boldsam.engine.c.files import MARK, is_edited, prefix_of
from boldsam.engine.c.library import LIBRARY_MARK, write_folder, write_library
from boldsam.engine.format.file import FORMAT, encode, read
from boldsam.engine.format.graph import Graph
from boldsam.engine.plan.narrow import REALS, narrowed
from boldsam.errors import InputError

FORMATS = ("packed", "onnx", "qonnx", "c", "arduino")
ONNX_FORMATS = ("onnx", "qonnx")

_OWN_SUFFIXES = {".onnx": "onnx", ".qonnx": "qonnx", ".safetensors": "packed", ".c": "c"}
_FOREIGN_SUFFIXES = (
    *(".tflite", ".lite", ".h5", ".hdf5", ".keras", ".pb", ".pbtxt", ".ckpt", ".pt", ".pth"),
    *(".pt2", ".pte", ".ptl", ".torchscript", ".pkl", ".pickle", ".joblib", ".npy", ".npz"),
    *(".py", ".js", ".wasm", ".so", ".dll", ".v", ".vhd"),
    *(".mlmodel", ".mlpackage", ".engine", ".trt", ".plan", ".ort", ".gguf", ".rknn", ".hef"),
    *(".xml", ".json", ".toml", ".yaml", ".yml", ".csv", ".txt", ".zip", ".tar", ".gz"),
)
# How each export starts: C, ONNX with its producer's name, safetensors with its format, and a ZIP.
_EXPORTED = re.compile(
    re.escape(MARK.encode())
    + rb'|\x08.\x12\x07boldsam|.{8}\{.*"format":"%b"' % FORMAT.encode()
    + rb"|PK\x03\x04.{26}\w+/library\.properties"
    + re.escape(LIBRARY_MARK.encode()),
    re.DOTALL,
)
_START_BYTES = 1 << 22  # Version 1 has its graph in the header, perhaps before the format.


def _refuse_foreign(path: Path) -> None:
    """Raise if this path holds something that no export wrote. An empty file may be replaced."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(_START_BYTES)
                if start.startswith(MARK.encode()) and is_edited(start + file.read()):
                    raise InputError(
                        f"{path} was edited after its export, and the changes would be lost: "
                        "choose another name, or delete it"
                    )
                if not start or _EXPORTED.match(start):
                    return
        elif not path.exists():
            return
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}): choose another name") from error
    raise InputError(f"{path} is not from an export, and would be lost: choose another name")


def format_of(path: Path, format: str | None, reals: str | None = None) -> str:
    """Return the format in which to write `path`. Raise if it cannot or must not be written."""
    suffix = path.suffix.lower()
    format = format or _OWN_SUFFIXES.get(suffix, "packed")
    check_name("format", format, FORMATS)
    is_protobuf = suffix == ".pb" and format in ONNX_FORMATS
    if suffix in (".h", ".cc", ".cpp", ".hpp", ".ino"):
        raise InputError(
            f"name it {path.with_suffix('.c').name}: a header comes with that, and C++ takes both"
        )
    own = {"packed": ".safetensors", "c": ".c", "arduino": ".zip"}.get(format, ".onnx")
    is_foreign = suffix in _FOREIGN_SUFFIXES and not is_protobuf
    if suffix != own and (is_foreign or {suffix, own} & {".c", ".zip"}):
        fitting = path.with_suffix(own).name
        raise InputError(
            f"{path.name} promises another format than {format}: name it {fitting}. The formats "
            f"are {', '.join(FORMATS)}"
        )
    if path.is_dir():
        raise InputError(f"{path} is a folder: name a file, such as {path / 'model.safetensors'}")
    if format == "arduino":
        prefix_of(path.with_suffix(".c"))
    if format == "c":
        prefix_of(path)
        _refuse_foreign(path.with_suffix(".h"))
    _refuse_foreign(path)
    if reals is not None:
        check_name("type of reals", reals, REALS)
    if format in ONNX_FORMATS and reals not in (None, "float32"):
        raise InputError(f"{format} keeps its real values in float32: leave out reals")
    return format


def write(path: Path, format: str, content: bytes) -> Path:
    promised = _OWN_SUFFIXES.get(path.suffix.lower(), format)
    if (promised in ONNX_FORMATS) != (format in ONNX_FORMATS):
        warnings.warn(
            f"{path.name} will hold {format}, though its name says otherwise", stacklevel=4
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    return path


def write_graph(graph: Graph, path: Path, format: str, reals: str | None) -> Path:
    if graph.exponents and reals:
        raise InputError("an integer model has no reals: leave them out, or export its run")
    graph = narrowed(graph, reals or "float32")
    if format == "packed":
        return write(path, format, encode(graph))
    return (write_folder if format == "c" else write_library)(graph, path)


def export_file(source: Path, path: Path, format: str | None, reals: str | None) -> Path:
    if (format := format_of(path, format, reals)) in ONNX_FORMATS:
        raise InputError(f"{format} is made from the torch model: export the run, not its file")
    if path.exists() and source.exists() and path.samefile(source):
        raise InputError(f"{path} is the file that is read: export to another name")
    return write_graph(read(source, exactly=True), path, format, reals)
