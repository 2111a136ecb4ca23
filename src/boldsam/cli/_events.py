"""Reading the recordings and the stdin of `boldsam predict --events`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boldsam.engine import PackedModel
from boldsam.errors import InputError
from boldsam.inputs.sound.recordings import SOUND_FILES, samples_of

_BLOCK_BYTES = 1 << 16
_HEADERS = (b"RIFF", b"fLaC", b"OggS", b"ID3")


def events_in(model: PackedModel, inputs: list[Path]) -> Iterator[tuple[str, Any]]:
    """Yield each event, or error, with the name of its input. Each input is a stream of its own."""
    for path in inputs:
        try:
            files = [path] if path == Path("-") else SOUND_FILES.at(path.expanduser())
        except InputError as error:
            files = []
            yield str(path), error
        for file in files:
            listener = model.listen()
            read = _stdin(listener.rate) if path == Path("-") else samples_of(file, listener.rate)
            try:
                yield from ((str(file), event) for event in listener.hear(read))
            except InputError as error:
                yield str(file), error


def _stdin(rate: int) -> Iterator[np.ndarray]:
    """Yield samples as they arrive. A read may end in the middle of one."""
    held, is_first = b"", True
    stdin: Any = sys.stdin.buffer
    if stdin.isatty():
        raise InputError("- stands for samples on stdin: pipe a program that records them into it")
    while block := stdin.read1(_BLOCK_BYTES):
        if is_first and block.startswith(_HEADERS):
            raise InputError(
                f"stdin holds a sound file, and must be raw 16-bit samples in one channel at "
                f"{rate:,} Hz: name the file, or record with `arecord -t raw -f S16_LE -r {rate}`"
            )
        held, is_first = held + block, False
        yield np.frombuffer(held, "<i2", len(held) // 2).astype(np.int16)
        held = held[len(held) // 2 * 2 :]
    if is_first:
        raise InputError("no samples came on stdin: check the program that records them")
