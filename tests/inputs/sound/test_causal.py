"""The causal front end, the padding of clips, and words in background."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
from stream_cases import RATE, SOUND, as_int16, babble
from support import chirp

from boldsam.errors import InputError
from boldsam.examples.labelled import Examples
from boldsam.inputs.sound.background import read_background
from boldsam.inputs.sound.causal_mel import CausalMel
from boldsam.inputs.sound.mixing import Mixing
from boldsam.inputs.sound.recordings import in_window
from boldsam.inputs.sound.words import word_in

NOISE = np.random.default_rng(0).normal(0, 0.02, 4 * RATE)


def heard(sound):
    return SOUND(as_int16(sound)[None])[0, 0]


@pytest.mark.parametrize("rate", [8000, 16000])
def test_the_whole_numbers_give_the_spectrum_at_any_loudness(rate):
    bands = CausalMel.of(rate, rate).spectrum
    draws, time = np.random.default_rng(0), np.arange(bands.frame)
    frames = [draws.integers(-size, size, bands.frame) for size in (3, 300, 32768)]
    frames += [np.where(time // width % 2, 32767, -32768) for width in (1, 2, 7)]
    x = np.array([*frames, 32767 * (time == bands.frame // 2), np.full(bands.frame, -32768)], float)
    emphasised = 8 * x - 7 * np.pad(x, [(0, 0), (1, 0)])[:, :-1]
    spectra = np.abs(np.fft.rfft(emphasised * bands.taper)) ** 2 / 16
    powers = spectra[:, :-1] @ bands.shares.T
    counts = powers > 255 * spectra.max(axis=1, keepdims=True) / 2**13  # Down to −39 dB.
    assert np.abs(bands(x.astype(np.int16)) / 256 - np.log2(powers + 1))[counts].max() < 0.2


def test_a_frame_depends_only_on_what_came_before_and_not_on_the_gain():
    sound = babble(4)
    np.testing.assert_array_equal(heard(sound[:9000]), heard(sound)[: SOUND.frames_in(9000)])
    assert np.abs(heard(sound / 8) - heard(sound)).mean() < 0.01


def test_a_steady_sound_keeps_a_quarter_of_its_spectrum():
    dull = NOISE + 0.7 * np.roll(NOISE, 1)
    powers = [np.log2(SOUND.powers(as_int16(x)[None])[0]).mean(axis=0) for x in (NOISE, dull)]
    change = (powers[1] - powers[0]) / 4
    kept = (heard(dull) - heard(NOISE))[100:].mean(axis=0)
    np.testing.assert_allclose(kept, (change - change.mean()) / 4, atol=0.02)


def test_a_short_clip_is_padded_with_its_own_background():
    def loudness(sound):
        return in_window(as_int16(sound), 12_000, set()).reshape(12, -1).std(axis=1) / 32767

    for length in (3000, 8000):  # Nothing shows how long a steady sound's clip was.
        np.testing.assert_allclose(loudness(NOISE[:length]), 0.02, rtol=0.1)
    np.testing.assert_allclose(
        loudness(np.pad(chirp(True), 800) + NOISE[:4000])[:4], 0.02, rtol=0.2
    )


def test_a_word_is_found_beside_a_click():
    clip = NOISE[:20_000] / 10
    clip[12_000:14_400] += chirp(True)
    clip[2000:2040] = 0.9
    assert word_in(as_int16(clip), RATE) == pytest.approx((12_300, 14_200), abs=320)


def test_background_is_split_by_stretch_or_whole_and_a_copy_counts_once():
    Path("all").mkdir()
    long = as_int16(babble(40))
    for name in ("long", "same"):
        soundfile.write(f"all/{name}.wav", long, RATE)
    for at in range(10):
        soundfile.write(f"all/short{at}.flac", babble(2, at + 1), RATE)
    Path("all/empty.wav").touch()
    with pytest.warns(UserWarning, match=r"empty\.wav is empty"):
        parts = read_background(Path("all"), RATE, RATE)[:3]
    assert np.array_equal(np.concatenate([part.stretches[0].samples for part in parts]), long)
    assert [part.seconds for part in parts] == [46, 8, 6]
    assert len({own.file for part in parts for own in part.stretches}) == 11
    with pytest.raises(InputError, match="lasts 2 s, which is too short"):
        read_background(Path("all/short0.flac"), RATE, RATE)


def test_the_pieces_of_a_recording_are_split_as_the_whole_would_be():
    whole = as_int16(babble(40))
    for at, piece in enumerate(np.split(whole, 8)):
        soundfile.write(f"{at}.wav", piece, RATE)
    parts = read_background(Path(), RATE, RATE)[:3]
    assert [part.seconds for part in parts] == [26, 8, 6]
    stretches = [own for part in parts for own in part.stretches]
    assert np.array_equal(np.concatenate([own.samples for own in stretches]), whole)
    assert parts[1].stretches[0][:2] == ("5.wav", RATE)


def test_a_muted_microphone_vouches_for_nothing():
    soundfile.write("a.wav", np.resize(np.int16([0, 1, -1]), 60 * RATE), RATE)
    with pytest.raises(InputError, match=r"a\.wav is silent"):
        read_background(Path(), RATE, RATE)
    soundfile.write("b.wav", sound := as_int16(babble(40)), RATE)
    with pytest.warns(UserWarning, match=r"a\.wav is silent"):
        (only,) = read_background(Path(), RATE, RATE).test.stretches
    assert np.array_equal(only.samples, sound[34 * RATE :])


def test_background_is_read_in_flat_memory():
    def peak(minutes):
        soundfile.write("a.wav", np.resize(NOISE, minutes * 60 * RATE), RATE)
        tracemalloc.start()
        read_background(Path("a.wav"), RATE, RATE)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(10) < 1.5 * peak(1)


def test_words_are_laid_whole_into_windows_at_many_places():
    soundfile.write("a.wav", np.resize(NOISE / 20, 40 * RATE), RATE)
    clip = as_int16(np.pad(chirp(True), 2400) + NOISE[:7200] / 20)
    part = read_background(Path("a.wav"), RATE, SOUND.samples).train
    mixing = Mixing(SOUND, Examples(clip[None], [0]), part, ["shift"])
    x, clips = mixing.batch(200, np.arange(0), np.random.default_rng(0))
    pitches = x[clips == 0, 0]
    low, high = (pitches[:, :, band].argmax(axis=1) for band in (13, 17))
    assert 50 < len(pitches) < 90 and np.ptp(low) > 15
    assert np.quantile(high - low, [0.2, 0.8]) == pytest.approx([5, 5], abs=2)
