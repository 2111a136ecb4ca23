"""Making training examples for a model that listens, by laying words into background.

Everything is done to spectrograms of [n, time, bands], which are computed only once. Powers add
where sounds do. Most arrays hold their logarithms to the base 2, in which a step is 3 dB.
"""

from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from boldsam._core.progress import counted
from boldsam.examples.labelled import Examples
from boldsam.examples.rows import Spool, chunks
from boldsam.inputs.sound.background import Stretches
from boldsam.inputs.sound.causal_mel import CausalMel
from boldsam.inputs.sound.words import word_in

_DECIBEL = 1 / 3.01
# The shares of a batch. A decoy is a part of a word, or a word backward: it has the voice and the
# microphone of the clips, so that the model cannot go by those.
_WORDS, _DECOYS, _HARD = 0.35, 0.1, 0.3
_LEAD = 30  # The frames that the front end hears before a window.
_COLD = 0.125  # The share of windows that it hears without those, as it does a single clip.
_EDGES = 6, 2  # The frames at a window's start and end that a word keeps clear of.
_SPEED, _PITCH = 0.2, 1.5  # The most change: of the speed's logarithm, and in bands at the top.
_KEPT = 0.3, 0.55  # The share of a word that a decoy keeps.
_DEPTHS = -9, 16  # Decibels from a sound down to the noise that it gets.
# The chances of no noise, a steady stretch, a made one, and any stretch.
_NOISES = 0.17, 0.45, 0.28, 0.1
_CHANGE_CHANCE = 0.3  # That another noise comes first.
_STEADIEST, _BLOCK, _LOUD_FRAMES = 0.15, 100, 25
_ECHO_CHANCE, _ECHO_SECONDS, _ECHO_DEPTHS = 0.4, (0.15, 0.8), (-3, 15)
_SEARCHED, _SEARCHED_AT_ONCE, _MOST_SEARCHED = 512, 32, 360_000  # Frames, stretches, and frames.


class _Draws:
    """Draws one number for each of `count` examples, as a column."""

    def __init__(self, generator: np.random.Generator, count: int) -> None:
        self.generator, self.count = generator, count

    def uniform(self, low: Any = 0, high: Any = 1) -> np.ndarray:
        return low + (high - low) * self.generator.random((self.count, 1), np.float32)

    def chance(self, share: float) -> np.ndarray:
        return self.uniform() < share

    def among(self, values: np.ndarray) -> np.ndarray:
        return values[self.generator.integers(len(values), size=self.count)][:, None]


class Mixing:
    """Makes windows of words and of background, changed by the augmentations that `names` has."""

    def __init__(
        self, front_end: CausalMel, words: Examples, background: Stretches, names: Collection[str]
    ) -> None:
        self._front_end, self._labels, self._names = front_end, words.labels, names
        _, self._frames, bands = front_end.shape
        self._bands = np.linspace(0, 1, bands, dtype=np.float32)
        self._weights = 1 / front_end.spectrum.emphasis
        self._read_words(words.inputs)
        self._read_background(background)
        # A band of few frequencies flickers more in a steady noise.
        freedom = 1 + front_end.spectrum.shares.sum(axis=1) / front_end.spectrum.shares.max() / 2
        flicker = np.random.default_rng(0).gamma(freedom, 1 / freedom, (4096, bands))
        self._flicker = np.log2(flicker).astype(np.float32)

    def _read_words(self, clips: Any) -> None:
        own, spool = self._front_end, Spool(np.float32, self._front_end.shape[1:])
        spans, floors, levels = [], [], []
        for chunk in chunks(clips):
            spool.extend(np.log2(powers := own.powers(chunk)))
            for clip, frames in zip(chunk, powers, strict=True):
                spans.append((np.array(word_in(clip, own.rate)) - own.frame / 2) / own.step)
                quietest = frames.sum(axis=1).argsort()[: 1 + len(frames) // 6]
                floors.append(np.log2(frames[quietest].mean(axis=0)))
            levels.append(self._loudness(powers))
        self._words, self._spans = spool.finish(), np.array(spans, np.float32)
        self._floors, self._levels = np.array(floors), np.concatenate(levels)
        lengths = self._spans[:, 1] - self._spans[:, 0]
        # Where noise made a word seem longer, a part of that stretch could hold all of it.
        usual = {word: np.median(lengths[self._labels == word]) for word in {*self._labels}}
        self._is_clear = lengths <= 1.25 * np.array([usual[word] for word in self._labels])
        self._chances = 1 / np.bincount(self._labels)[self._labels]

    def _read_background(self, background: Stretches) -> None:
        own, spool = self._front_end, Spool(np.float32, (len(self._bands),))
        size = (64 * _BLOCK - 1) * own.step + own.frame
        for _, _, samples in counted(background.stretches, "Hearing the background", "recordings"):
            for at in range(0, len(samples) - own.frame + 1, 64 * _BLOCK * own.step):
                spool.extend(np.log2(own.powers(samples[None, at : at + size])[0]))
        self._background = logs = spool.finish()
        self._block = block = min(_BLOCK, len(logs))
        blocks = logs[: len(logs) // block * block].reshape(-1, block, logs.shape[1])
        means, spreads, loud = np.concatenate(
            [
                (c.mean((1, 2)), c.mean(2).std(1), self._loudness(np.exp2(c))[:, 0])
                for c in chunks(blocks)
            ],
            axis=1,
        )
        order = np.lexsort([spreads, means < 1])  # Digital silence is steady, but no noise.
        self._steady = block * order[: 1 + int(_STEADIEST * len(order))]
        self._usual_level = float(np.quantile(loud, 0.75))

    @property
    def background_frames(self) -> int:
        return len(self._background)

    def _loudness(self, powers: np.ndarray) -> np.ndarray:
        """Return the power of each example's loudest half second, as a column."""
        return np.sort(powers @ self._weights)[:, -_LOUD_FRAMES:].mean(axis=1, keepdims=True)

    def batch(
        self, count: int, hard: np.ndarray, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return so many inputs for the model, and each one's clip, or −1 if it holds no word.

        `hard` has the last frames of windows of the background that have fooled the model.
        """
        kinds = np.searchsorted(np.cumsum([_WORDS, _DECOYS, _HARD]), generator.random(count))
        kinds, draws, length = np.sort(kinds), _Draws(generator, count), _LEAD + self._frames
        ends = draws.uniform(0, 1).astype(float) * len(self._background)
        if len(hard):
            ends = np.where(kinds[:, None] == 2, draws.among(hard) + draws.uniform(-4, 4), ends)
        logs = self._heard(ends - np.arange(length)[::-1] * self._speeds(draws))
        levels, spoken = self._loudness(np.exp2(logs[:, _LEAD:])), int((kinds < 2).sum())
        rows = generator.choice(len(self._labels), spoken, p=self._chances / self._chances.sum())
        is_decoy = kinds[:spoken, None] == 1
        levels[:spoken] = self._levels[rows]
        logs[:spoken] = self._spoken(rows, is_decoy, logs[:spoken], _Draws(generator, spoken))
        # Some windows of background drown in their noise, so that the model hears noise alone.
        levels[spoken:] *= np.where(draws.chance(0.04), 100, 1)[spoken:]
        order = generator.permutation(count)
        powers, cold = self._in_a_room(logs, levels, draws)[order], int(_COLD * count)
        warm = self._front_end.levels(powers[cold:])[:, :, _LEAD:]
        x = np.concatenate([self._front_end.levels(powers[:cold, _LEAD:]), warm]) if cold else warm
        clips = np.full(count, -1)
        clips[:spoken] = np.where(is_decoy[:, 0], -1, rows)
        return self._masked(x, draws), clips[order]

    def searched(self, generator: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Go through the background, changed as in training, or through two hours of a longer one.

        Yields frames for the model, and for each of them its place in the background.
        """
        step = (length := max(_SEARCHED, 2 * self._frames)) - self._frames
        starts = generator.permutation(np.arange(0, len(self._background), step))
        starts = starts[: _MOST_SEARCHED // step] + generator.integers(step)
        for at in range(0, len(starts), _SEARCHED_AT_ONCE):
            draws = _Draws(generator, len(own := starts[at : at + _SEARCHED_AT_ONCE]))
            places = own[:, None] + np.arange(length) * self._speeds(draws)
            logs = self._heard(places)
            x = self._front_end.levels(self._in_a_room(logs, self._loudness(np.exp2(logs)), draws))
            yield x.reshape(-1, len(self._bands)), places.ravel().astype(np.int64)

    def _speeds(self, draws: _Draws) -> np.ndarray:
        return np.exp(draws.uniform(-_SPEED, _SPEED) * ("stretch" in self._names))

    def _heard(self, places: np.ndarray) -> np.ndarray:
        """Return the background at these frames, which need not be whole. It goes round."""
        below = np.floor(places).astype(np.int64)
        low, high = (self._background.take(below + up, 0, mode="wrap") for up in (0, 1))
        return _between(low, high, places - below)

    def _spoken(
        self, rows: np.ndarray, is_decoy: np.ndarray, other: np.ndarray, draws: _Draws
    ) -> np.ndarray:
        """Lay clips into windows. The `other` sounds may come before their words, and after."""
        first, end = self._spans[rows].T[:, :, None]
        times, room = np.arange(-_LEAD, self._frames), max(1, self._frames - sum(_EDGES))
        length = (end - first) / self._speeds(draws)
        length = np.minimum(length, np.maximum(room, (end - first) / 1.3))
        share = draws.uniform() if "shift" in self._names else 0.5
        progress = (
            times - _EDGES[0] - share * (room - length)
        ) / length  # From 0 to 1 in the word.
        if "stretch" in self._names:  # One end of the word is said faster than the other.
            progress += draws.uniform(-0.08, 0.08) * np.sin(np.pi * progress.clip(0, 1))
        is_backward = is_decoy & (draws.chance(0.3) | ~self._is_clear[rows, None])
        places = first + np.where(is_backward, 1 - progress, progress) * (end - first)
        below = np.floor(places).astype(np.int64).clip(0, self._frames - 2)
        low, high = (self._words[rows[:, None], below + up] for up in (0, 1))
        logs = _between(low, high, places - below)

        is_cut, kept, keeps_start = (
            is_decoy & ~is_backward,
            draws.uniform(*_KEPT),
            draws.chance(0.5),
        )
        start = np.where(is_cut & ~keeps_start, 1 - kept, -draws.uniform(2, 25) / length)
        stop = np.where(is_cut & keeps_start, kept, 1 + draws.uniform(2, 15) / length)
        is_gone = is_cut & np.where(keeps_start, progress > stop, progress < start)
        is_gone |= (places < 0) | (places > self._frames - 1)
        quiet = self._floors[rows, None] + self._flickering(draws, len(times))
        logs = np.where(is_gone[:, :, None], quiet, logs)
        is_other = (progress < start) & draws.chance(0.5) | (progress > stop) & draws.chance(0.4)
        gains = np.log2(self._levels[rows] / self._usual_level) + _DECIBEL * draws.uniform(-12, 8)
        return np.where(is_other[:, :, None], other + gains[:, :, None], logs)

    def _flickering(self, draws: _Draws, length: int) -> np.ndarray:
        starts = draws.uniform(0, len(self._flicker)).astype(np.int64)
        return self._flicker.take(starts + np.arange(length), 0, mode="wrap")

    def _colours(self, draws: _Draws, decibels: float) -> np.ndarray:
        """Return smooth random gains for the bands, as [n, 1, bands]."""
        waves = [
            draws.uniform(-1, 1) * np.cos(np.pi * n * self._bands) / n**0.5 for n in (1, 2, 3, 5)
        ]
        return (np.sum(waves, axis=0) * np.float32(decibels * _DECIBEL))[:, None]

    def _in_a_room(self, logs: np.ndarray, levels: np.ndarray, draws: _Draws) -> np.ndarray:
        """Return these sounds' powers in another voice and room, with noise below `levels`."""
        if "stretch" in self._names:
            bands = np.arange(len(self._bands), dtype=np.float32)
            moves = draws.uniform(-_PITCH, _PITCH) * self._bands**0.5 + draws.uniform(-0.4, 0.4)
            sources = (bands + moves).clip(0, bands[-1])
            logs = logs @ (1 - np.abs(sources[:, None] - bands[:, None])).clip(0)
        powers = np.exp2(logs)
        if "noise" in self._names:
            self._add_echo(powers, draws)
            powers += self._noise(levels, draws, logs.shape[1])
        if "gain" in self._names:
            gains = self._colours(draws, 6) + _DECIBEL * draws.uniform(-15, 10)[:, None]
            powers *= np.exp2(gains)
        return powers

    def _add_echo(self, powers: np.ndarray, draws: _Draws) -> None:
        """Add a tail to each frame, which falls by 60 dB in a room's reverberation time."""
        frames = draws.uniform(*_ECHO_SECONDS) * self._front_end.rate / self._front_end.step
        kept = (10 ** (-6 / frames)).repeat(powers.shape[2], axis=1)
        gain = draws.chance(_ECHO_CHANCE) * 10 ** (-draws.uniform(*_ECHO_DEPTHS) / 10) * (1 - kept)
        tails = np.multiply(powers.swapaxes(0, 1)[:-1], gain, order="C")
        for earlier, tail in pairwise(tails):
            tail += kept * earlier
        powers[:, 1:] += tails.swapaxes(0, 1)

    def _noise(self, levels: np.ndarray, draws: _Draws, length: int) -> np.ndarray:
        kinds, times = np.searchsorted(np.cumsum(_NOISES), draws.uniform()), np.arange(length)
        steady = draws.among(self._steady) + (times + draws.among(times)) % self._block
        anywhere = (draws.uniform().astype(float) * len(self._background)).astype(np.int64) + times
        logs = self._background.take(np.where(kinds == 3, anywhere, steady), 0, mode="wrap")
        made = _Draws(draws.generator, int((is_made := kinds[:, 0] == 2).sum()))
        slopes = made.uniform(-10, 0)[:, None] * self._bands - np.log2(self._weights)
        logs[is_made] = slopes + self._flickering(made, length)
        powers = np.exp2(logs + self._colours(draws, 6))
        powers /= self._loudness(powers)[:, :, None]
        changed = np.flatnonzero(draws.chance(_CHANGE_CHANCE))
        is_before = (times < draws.among(times))[changed, :, None]
        powers[changed] = np.where(is_before, powers[changed - 1], powers[changed])
        depths = draws.uniform(*_DEPTHS) + 12 * (kinds == 3)  # Speech masks more than a hum does.
        gains = (kinds > 0) * levels * 10 ** (-depths / 10)
        return powers * gains[:, :, None].astype(np.float32)

    def _masked(self, x: np.ndarray, draws: _Draws) -> np.ndarray:
        """Hide a few bands, and a few frames, in half of the examples each."""
        for axis, most in ((2, 2.5), (3, 2.5)) if "masks" in self._names else ():
            distances = np.abs(np.arange(x.shape[axis]) - draws.uniform(0, x.shape[axis]))
            is_kept = distances >= draws.uniform(-most, most)
            x = x * np.expand_dims(is_kept, (1, 5 - axis))
        return x


def _between(low: np.ndarray, high: np.ndarray, shares: np.ndarray) -> np.ndarray:
    high -= low
    high *= shares.astype(np.float32)[:, :, None]
    return np.add(low, high, high)
