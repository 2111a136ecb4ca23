"""Finding the word in a clip."""

import numpy as np

_FRAME, _LONGEST_PAUSE = 0.02, 0.3  # Seconds.
# Sound belongs to the word if it is within 25 dB of its peak, and 9 dB above the clip's noise.
_DEPTH, _MARGIN, _NOISE_QUANTILE = 10**-2.5, 8, 0.15


def word_in(samples: np.ndarray, rate: int) -> tuple[int, int]:
    """Return the first sample of the word in a clip, and the sample after its last.

    The word is the stretch with the most energy that has no long pause, so a click before it or a
    breath after it is left out. In a steady sound, that is the whole clip.
    """
    size = round(_FRAME * rate)
    if len(samples) < 3 * size:
        return 0, len(samples)
    # Differences weigh a quiet hiss, as in an s, more like a loud vowel.
    sharpened = samples[1:] - 0.875 * samples[:-1]
    energies = sharpened[: len(sharpened) // size * size].reshape(-1, size).var(axis=1)
    peak = np.sort(energies)[-max(1, min(3, len(energies) // 4))]
    noise = np.quantile(energies, _NOISE_QUANTILE)
    loud = np.flatnonzero(energies >= min(max(_DEPTH * peak, _MARGIN * noise), peak / 4))
    stretches = np.split(loud, 1 + np.flatnonzero(np.diff(loud) > _LONGEST_PAUSE / _FRAME))
    best = max(stretches, key=lambda own: np.sqrt(energies[own]).sum())
    return int(best[0]) * size, int(best[-1] + 1) * size
