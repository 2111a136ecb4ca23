"""Front ends that are fitted to made-up readings and sounds, each with raw inputs for it."""

from dataclasses import replace
from functools import cache

import numpy as np

from boldsam.inputs.arrays.readings import scale_of
from boldsam.inputs.arrays.scaling import Scaling
from boldsam.inputs.series.scaling import WindowScaling
from boldsam.inputs.series.spectrum import Spectrum
from boldsam.inputs.sound.log_mel import LogMel
from boldsam.inputs.tables.encoding import Encoding
from boldsam.inputs.tables.rules import rules_for

COUNT = 40
LABELS = np.arange(COUNT) % 2
WORDS = ["red", "green", "3", "-2.5", "0", "123456789"]
ODD = np.array([0, -0.0, 1e-45, -1e-38, 3.4e38, -3.4e38, -9999, 1e9, 0.1], np.float32)


def readings(steps):
    """Return [COUNT, steps, 5]: a pressure, tiny and huge units, a constant, and any loudness."""
    draws, size = np.random.default_rng(0), (COUNT, steps)
    tone = np.sin(draws.uniform(0.1, 3, (COUNT, 1)) * np.arange(1, steps + 1))
    noise = draws.normal(size=(4, *size))
    gains = 10 ** draws.uniform(-1.5, 0, (COUNT, 1))
    channels = 101325 + 3 * noise[0], 1e-20 * noise[1], 1e20 * (tone + 0.05 * noise[2])
    return np.stack([*channels, np.full(size, 7e20), gains * noise[3]], 2).astype(np.float32)


def scales(x):
    found = [scale_of(own.reshape(COUNT, -1), LABELS) for own in np.moveaxis(x, -1, 0)]
    return dict(zip(("mean", "std", "limits"), map(list, zip(*found, strict=True)), strict=True))


def _array(steps):
    x = readings(steps)
    return Scaling(columns=None, **scales(x)), x[:, 0] if steps == 1 else x.swapaxes(1, 2)


def _windows(steps):
    x = readings(steps)
    return WindowScaling(columns=None, hop=3, group=None, **scales(x)), x


def _spectrum(steps, axis=1):
    scaling, x = _windows(steps)
    x = x.swapaxes(1, axis)
    return Spectrum.fit(scaling, x, 8, axis), x


def _table(as_signs):
    """Its columns are the readings, a number of any size, and words. The last two have gaps."""
    draws = np.random.default_rng(1)
    more = [
        10 ** draws.uniform(*(-20, 20) if as_signs else (0, 2), COUNT),
        np.arange(COUNT) % len(WORDS),
    ]
    x = np.column_stack([readings(1)[:, 0], *more]).astype(np.float32)
    x[::7, 5] = x[::9, 6] = np.nan
    own = Encoding(None, rules_for(x, LABELS, {6: WORDS}, as_signs))
    return own.allowing_gaps(np.isnan(x).any(axis=0)), x


def _sound(rate, kept):
    """Its clips are loud, faint, offset, noisy, clipped and silent."""
    draws, steps = np.random.default_rng(0), np.arange(rate // 5)
    word = np.sin(0.3 * steps + 2e-4 * steps**2) * np.hanning(len(steps)) ** 4
    noise = draws.normal(size=len(steps))
    clips = [32767 * word, 3 * word + 0.4 * noise, 20000 + 300 * word + 5 * noise, 2e4 * noise]
    clips += [1e6 * word, 1e6 * np.cos(2 * np.pi * steps / 16 + 0.1), 0 * word]
    x = np.clip(clips, -32768, 32767).astype(np.int16)
    return replace(LogMel.of(rate, len(steps)), kept=kept, mean=[0.3], std=[1.7]), x


_CASES = {
    "row": (_array, 1),
    "array": (_array, 6),
    "window": (_windows, 12),
    "spectrum of 2": (_spectrum, 2),
    "spectrum of 50": (_spectrum, 50, 2),
    "spectrum of 600": (_spectrum, 600),
    "steps": (_table, True),
    "scaled table": (_table, False),
    "8 kHz": (_sound, 8000, 0.0),
    "16 kHz": (_sound, 16000, 0.25),
}
FRONT_ENDS = list(_CASES)


@cache
def front_end(name):
    """Return a front end, and stored examples like those that it was fitted to."""
    build, *arguments = _CASES[name]
    return build(*arguments)


def with_extremes(name):
    """Return the examples, then some with odd readings, and some on and beside each step."""
    own, x = front_end(name)
    if x.dtype != np.float32:
        return x
    draws = np.random.default_rng(2)
    odd = np.where(draws.random(x.shape) < 0.2, draws.choice(ODD, x.shape), x)
    parts = [x, odd, *(np.full_like(x[:1], value) for value in ODD)]
    if isinstance(own, Encoding):
        for at, rule in enumerate(own.rules):
            for step in np.array(rule.get("steps", []), np.float32):
                parts.append(x[1:4].copy())
                parts[-1][:, at] = np.nextafter(step, np.array([-np.inf, step, np.inf], "f"))
    return np.concatenate(parts)
