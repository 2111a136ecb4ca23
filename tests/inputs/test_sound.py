"""Sound files as they come, and the front end."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from support import chirp, mutations, write_sound_folders

import boldsam
from boldsam.errors import InputError
from boldsam.inputs.log_mel import LogMel
from boldsam.inputs.losses import Loss
from boldsam.inputs.recordings import as_samples, in_window, read_sound, windows_of

FORMATS = ("wav", "flac", "ogg", "mp3")


def saved(name, sound=None, rate=8000, **options):
    soundfile.write(name, chirp(True, rate, 2) if sound is None else sound, rate, **options)
    return Path(name)


def test_the_front_end_is_torchs_spectrum_through_mel_triangles():
    own, clip = LogMel.of(8000, 2400), as_samples(chirp(True))
    window = torch.hann_window(own.frame, dtype=torch.float64)
    spectra = torch.stft(
        torch.tensor(clip / 32768), own.frame, own.step, None, window, False, return_complex=True
    )
    powers = (own.filters @ spectra.abs().square().numpy()).T
    logs = np.log(powers / powers.max() + 1e-5)
    np.testing.assert_allclose(own(clip[None])[0, 0], logs - logs.mean(0), atol=1e-3)
    peaks = 2595 * np.log10(1 + own.filters.argmax(1) * 8000 / own.frame / 700)
    assert np.abs(np.diff(peaks) - np.diff(peaks).mean()).max() < 40  # Even on the mel scale.
    assert np.abs(own((clip // 8)[None]) - own(clip[None])).max() < 0.05


@pytest.mark.parametrize(
    ("rate", "subtype", "channels"),
    [(48000, "PCM_32", 2), (44100, "PCM_24", 1), (22050, "FLOAT", 6), (11025, "PCM_U8", 2)],
)
def test_any_rate_depth_and_channels_give_the_same_samples(rate, subtype, channels):
    time = np.arange(rate) / rate
    tone = 0.5 * np.sin(2 * np.pi * 440 * time) * np.sin(np.pi * time)
    path = saved("a.wav", tone[:, None].repeat(channels, 1), rate, subtype=subtype)
    time = np.arange(8000) / 8000
    expected = 0.5 * np.sin(2 * np.pi * 440 * time) * np.sin(np.pi * time)
    np.testing.assert_allclose(read_sound(path, 8000) / 32767, expected, atol=0.012)


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_empty_cut_or_silent_file_is_named(suffix):
    noisy = chirp(True, 8000, 8) + np.random.default_rng(0).normal(0, 0.1, 64000)
    path = saved(f"a.{suffix}", noisy)
    assert abs(len(read_sound(path, 8000)) - 64000) < 1200
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=f"a.{suffix} is cut short"):
        read_sound(path, 8000)
    path.write_bytes(b"")
    with pytest.raises(InputError, match=f"a.{suffix} is empty"):
        read_sound(path, 8000)
    with pytest.raises(InputError, match=f"a.{suffix} is silent"):
        read_sound(saved(path, np.zeros(4000)), 8000)


def test_the_limits_of_rate_and_length_are_named():
    with pytest.raises(InputError, match="4,000 to 384,000 Hz"):
        read_sound(saved("a.wav", rate=2000), 8000)
    with pytest.raises(InputError, match=r"over 120 seconds.*--hop"):
        read_sound(saved("a.wav", np.zeros(121 * 4000), 4000), 8000)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_damaged_sound_is_read_or_refused(suffix):
    path, refused = saved(f"a.{suffix}", chirp(True)), 0
    for content in mutations(path.read_bytes(), 40):
        path.write_bytes(content)
        try:
            assert read_sound(path, 8000).dtype == np.int16
        except InputError:
            refused += 1
    assert refused


@pytest.mark.parametrize("start", [0, 5000, 17600])
def test_a_long_clip_keeps_its_sound_and_says_that_it_was_cut(start):
    sound, clip, lost = as_samples(chirp(True)), np.zeros(20000, np.int16), set()
    clip[start : start + 2400] = sound
    kept = in_window(clip, 3000, lost)
    assert np.abs(kept).sum() == np.abs(sound).sum() and lost == {Loss.STRETCH}
    assert abs(np.average(np.arange(3000), weights=kept.astype(float) ** 2) - 1500) < 2


@pytest.mark.parametrize("hop", [1000, 3000, 50_000])
def test_hops_go_through_a_recording_in_order(hop):
    samples = np.random.default_rng(0).integers(-999, 999, 100_500).astype(np.int16)
    found = dict(windows_of(saved("a.wav", samples), 8000, 3000, hop))
    assert list(found) == list(range(0, len(found) * hop, hop)) and max(found) + 3000 >= 100_500
    for start, own in found.items():
        assert (own == np.pad(samples, (0, 3000))[start : start + 3000]).all()


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_stays_flat_at_ten_times_the_length_and_the_files():
    def hops(seconds):
        path = saved("a.wav", chirp(True, 8000, seconds))
        return peak_of(lambda: sum(1 for _ in windows_of(path, 8000, 4000, 2000)))

    def files(count):
        root = write_sound_folders(Path(f"clips{count}"), count)
        return peak_of(lambda: boldsam.data.load(root, window=30))

    assert hops(200) < 1.2 * hops(20)
    assert files(100) < 1.5 * files(10)


def test_unusable_clips_are_named_and_the_others_are_read():
    root = write_sound_folders(Path("clips"))
    (root / "up" / "a_empty.wav").touch()
    with pytest.warns(UserWarning, match="a_empty.wav is empty.*left out"):
        data = boldsam.data.load(root, group="^(.)_", test_groups="b,c")
    assert (data.sample_rate, data.classes) == (8000, ("down", "up"))
    assert len(data.train) == len(data.test) == 12
    assert not {*data.train.groups} & {*data.test.groups}
    with pytest.raises(InputError, match="no group 'e': the groups are a, b, c, d"):
        boldsam.data.load(root, group="^(.)_", test_groups="e")
    with pytest.raises(InputError, match="finds nothing in the name of"):
        boldsam.data.load(root, group="speaker")
