"""Reading sound files as one channel of int16 samples, at a model's rate."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.sources.files import FileType
from boldsam.sources.losses import Loss

FULL_SCALE = 32768
LONGEST_CLIP = 120  # Seconds.
LOWEST_RATE, HIGHEST_RATE, MOST_CHANNELS = 4000, 384_000, 64

# libsndfile cannot read the last three. They are listed so that they are reported, not skipped.
_SUFFIXES = frozenset(
    ".wav .wave .flac .ogg .oga .opus .mp3 .aif .aiff .au .caf .m4a .aac .wma".split()  # noqa: SIM905
)
SOUND_FILES = FileType("a sound", "sounds", _SUFFIXES, keys=("window",))
_BLOCK = 1 << 15
SILENT_RANGE = 4  # In steps of 16 bits, which leaves room for dither.
_OPPOSED = -0.5  # Below this correlation, averaging two channels cancels most of their sound.
# Blocks of samples are alike in level if within 7 dB, and so many in a row are a background.
_BLOCK_OF_LEVEL, _ALIKE, _FEWEST_BLOCKS = 256, 5, 4

Padding = Callable[[np.ndarray, int], np.ndarray]


@contextmanager
def opened(path: Path, mends: bool = True) -> Iterator[Any]:
    """Open a sound file. If it `mends`, a wrong length in the header is ignored."""
    import soundfile

    from boldsam.inputs.sound._lengths import Recording, to_its_end

    try:
        if not path.stat().st_size:
            raise InputError(f"the sound {path} is empty: replace or remove it")
        with path.open("rb") as content, (to_its_end if mends else Recording)(content) as file:
            if not LOWEST_RATE <= file.samplerate <= HIGHEST_RATE or file.channels > MOST_CHANNELS:
                raise InputError(
                    f"the sound {path} has {file.channels} channels at {file.samplerate:,} Hz, and "
                    f"the limits are {MOST_CHANNELS} channels and {LOWEST_RATE:,} to "
                    f"{HIGHEST_RATE:,} Hz: convert it"
                )
            yield file
    except OSError as error:
        raise InputError(f"cannot read the sound {path}: {error.strerror}") from error
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"the sound {path} is cut short, damaged, or not WAV, FLAC, OGG or MP3 "
            f"({error.error_string.strip(' .')}): replace or remove it"
        ) from error


class Mixer:
    """Averages the channels of one recording, block by block.

    A channel in opposite phase to the first loud one is inverted, since the two would cancel.
    """

    def __init__(self) -> None:
        self._products: Any = 0.0

    def __call__(self, block: np.ndarray) -> np.ndarray:
        if block.shape[1] == 1:
            return block[:, 0]
        centred = block - block.mean(axis=0, dtype=float)
        self._products = self._products + centred.T @ centred
        powers = self._products.diagonal()
        first = (4 * powers >= powers.max()).argmax()
        is_opposed = self._products[first] < _OPPOSED * np.sqrt(powers[first] * powers)
        return (block * np.where(is_opposed, np.float32(-1), np.float32(1))).mean(axis=1)


def blocks_of(path: Path, rate: int, longest: float, mends: bool = True) -> Iterator[np.ndarray]:
    import soxr

    mixed = Mixer() if mends else partial(np.mean, axis=1)
    with opened(path, mends) as file:
        resampler, frames = soxr.ResampleStream(file.samplerate, rate, 1), 0
        while len(block := file.read(_BLOCK, "float32", always_2d=True)):
            if (frames := frames + len(block)) > longest * file.samplerate:
                raise InputError(
                    f"the sound {path} lasts over {longest} seconds, the limit of a clip: cut it "
                    "into clips, or go through it with `predict --hop` or `--events`"
                )
            if not np.isfinite(block).all():
                raise InputError(f"the sound {path} has a sample that is not finite: replace it")
            yield resampler.resample_chunk(mixed(block))
        if file.is_cut(frames):
            raise InputError(f"the sound {path} is cut short: replace or remove it")
        if not frames:
            raise InputError(f"the sound {path} is empty: replace or remove it")
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def as_samples(values: np.ndarray) -> np.ndarray:
    """Convert floats to int16. A clip beyond full scale is made quieter, and is not clipped."""
    peak = max(1, float(np.abs(values).max(initial=0)))
    return np.rint(values * ((FULL_SCALE - 1) / peak)).astype(np.int16)


def read_sound(path: Path, rate: int, mends: bool = True) -> np.ndarray:
    samples = as_samples(np.concatenate(list(blocks_of(path, rate, LONGEST_CLIP, mends))))
    # Resampling makes a constant level ring at its two ends.
    inner = samples[rate // 50 : -rate // 50] if len(samples) > rate // 10 else samples
    if not len(inner) or int(inner.max()) - int(inner.min()) <= SILENT_RANGE:
        raise InputError(f"the sound {path} is silent: replace or remove it")
    return samples


def energy_so_far(samples: np.ndarray) -> np.ndarray:
    """Return the cumulative energy of a clip, starting with 0."""
    return np.concatenate([[0], np.square(samples - samples.mean()).cumsum()])


def with_silence(samples: np.ndarray, length: int) -> np.ndarray:
    """Pad both ends with the clip's mean, since a step from a recorder's offset would click."""
    return np.pad(samples, length, constant_values=round(samples.mean()))


def with_own_background(samples: np.ndarray, length: int) -> np.ndarray:
    """Pad both ends with a clip's longest stretch of background, forward and backward in turn.

    A stream has no silence round its sounds, so a model must not learn any. A sound that fills its
    clip is its own background. Only a word that was trimmed closely has none, and gets silence.
    """
    if not (count := len(samples) // _BLOCK_OF_LEVEL):
        return with_silence(samples, length)
    energies = samples[: count * _BLOCK_OF_LEVEL].reshape(count, -1).var(axis=1)
    usual, edge = np.median(energies), energies[[0, -1]].min()
    goes_on = _ALIKE * edge >= usual
    is_quiet = energies <= _ALIKE * (usual if goes_on else edge)
    runs = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2)
    first, end = runs[np.diff(runs).argmax()]
    if not goes_on and (end - first < _FEWEST_BLOCKS or not is_quiet[[0, -1]].all()):
        return with_silence(samples, length)
    first, end = first * _BLOCK_OF_LEVEL, end * _BLOCK_OF_LEVEL
    filler = np.resize(np.r_[samples[first:end], samples[first:end][::-1]], length)
    return np.concatenate([filler[::-1], samples, filler])


def in_window(
    samples: np.ndarray, length: int, lost: set[Loss], pad: Padding = with_own_background
) -> np.ndarray:
    """Cut or pad a clip to `length`, keeping its loudest stretch with the energy centred."""
    if len(samples) == length:
        return samples
    if len(samples) > length:
        lost.add(Loss.STRETCH)
    energy = energy_so_far(with_silence(samples, length))
    start = int((energy[length:] - energy[:-length]).argmax())
    own = np.diff(energy[start : start + length + 1])
    start += round(own @ np.arange(length) / own.sum() - length / 2) if own.any() else 0
    if len(samples) < length:
        start = min(max(start, len(samples)), length)  # All of a short clip stays.
    start = min(max(start, 0), len(samples) + length)
    return pad(samples, length)[start : start + length]


def samples_of(path: Path, rate: int) -> Iterator[np.ndarray]:
    """Yield a recording of any length as blocks of int16. What exceeds full scale is clipped."""
    for block in blocks_of(path, rate, np.inf):
        yield np.rint(block * FULL_SCALE).clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)


def windows_of(path: Path, rate: int, length: int, hop: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the start and the samples of each window of a file. Silence fills up the last."""
    held, first, start, covered = np.zeros(0, np.float32), 0, 0, 0
    for block in blocks_of(path, rate, np.inf):
        held = np.concatenate([held, block])
        while start + length <= first + len(held):
            yield start, as_samples(held[start - first :][:length])
            covered, start = start + length, start + hop
        passed = min(start - first, len(held))
        held, first = held[passed:], first + passed
    if len(held) and covered < first + len(held):
        yield start, as_samples(np.pad(held, (0, length - len(held))))
