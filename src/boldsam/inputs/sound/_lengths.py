"""Opening a sound file so that libsndfile decodes all of it, whatever length its header gives.

libsndfile stops at the length that a header states, or that it guesses for an MP3. It has no
option against that, so a length that cannot be right is hidden from it.
"""

import io
import re
from typing import IO, Any

import soundfile

_WAV_SIZE = re.compile(rb"(?:data(....)|SSND(....)\0{8})\Z", re.DOTALL)
_CHUNK = re.compile(rb"\0?(?:ID3[\2-\4]|TAG|APETAGEX|[\w ]{4}(....))", re.DOTALL)
_MP3_SIZE = re.compile(
    rb"\xff[\xe0-\xff].{11,36}(Xing|Info)\0\0\0[\3\7\13\17]....(....)", re.DOTALL
)
_MP3_HEADER, _MP3_TAGS = 4, 4096  # The bytes that start a frame, and that may follow the last.
_LEAST_BIT_RATE_SHARE = 64  # An MP3's other frames are at most this much smaller than its first.
# A recorder that cannot seek back writes a length of about 2 or 4 GB.
_UNKNOWN_LENGTH = 0x7F000000
_TOO_SHORT = re.compile(r"^\s*(?:data|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", re.M)
_MP3_SLACK = 2304  # Two frames.


class Recording(soundfile.SoundFile):
    """An open sound file that can tell whether it was cut short."""

    has_length = True

    def is_cut(self, frames: int) -> bool:
        """Return whether the header promised more than the `frames` that were there."""
        lengths = [tuple(map(int, pair)) for pair in _TOO_SHORT.findall(self.extra_info)]
        if any(found + 1 < promised < _UNKNOWN_LENGTH for promised, found in lengths):
            return True
        if self.format == "OGG":
            return frames < self.frames or "end-of-stream" in self.extra_info.lower()
        return self.has_length and frames + _MP3_SLACK * (self.format == "MP3") < self.frames


class _Stream(Recording):
    def seekable(self) -> bool:
        return False  # A seek fails in a FLAC of no length, and garbles the next frame of an MP3.


class _Masked:
    """A file with 0xFF in place of four of its bytes, which claims to have `size` bytes."""

    def __init__(self, file: IO[bytes], at: int | None, size: int) -> None:
        self._file, self._size, self.tell = file, size, file.tell
        self._hidden = range(0) if at is None else range(at, at + 4)
        self._is_padded = size > file.seek(0, io.SEEK_END)
        file.seek(0)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        is_from_end = whence == io.SEEK_END
        return (
            self._file.seek(max(0, self._size + offset))
            if is_from_end
            else self._file.seek(offset, whence)
        )

    def read(self, count: int) -> bytes:
        start = self.tell()
        content = bytearray(self._file.read(count))
        if self._is_padded and count > _MP3_HEADER:  # Zeros complete a last frame that was cut.
            content = content.ljust(count, b"\0")
        for at in self._hidden:
            if start <= at < start + len(content):
                content[at - start] = 0xFF
        return bytes(content)


def to_its_end(content: IO[bytes]) -> Any:
    """Open a sound file for reading from its start to its last sample."""
    with Recording(content) as file:
        format, start = file.format, content.tell()
    size, _, head = content.seek(0, io.SEEK_END), content.seek(0), content.read(start)
    source: Any = content
    if format == "MP3":
        tag = _MP3_SIZE.search(head)
        if not tag or tag.start() + int.from_bytes(tag[2]) + _MP3_TAGS < size:
            source = _Masked(content, tag and tag.start(1), size * _LEAST_BIT_RATE_SHARE)
    elif stated := _WAV_SIZE.search(head):
        field = 1 if stated[1] else 2
        order: Any = "big" if field == 2 or head.startswith(b"RIFX") else "little"
        end = stated.end(field) + int.from_bytes(stated[field], order)
        content.seek(end)
        chunk = _CHUNK.match(content.read(16))
        if end + 8 < size and not (chunk and end + int.from_bytes(chunk[1] or b"", order) < size):
            source = _Masked(content, stated.start(field), size)
    content.seek(0)
    file = (_Stream if format in ("MP3", "FLAC") else Recording)(source)
    file.has_length = source is content and file.frames < 1 << 62
    return file
