"""Sound files as they come, and the front end."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from support import chirp, mutations, write_sound_folders

import boldsam
from boldsam.data.from_recipe import loaded
from boldsam.errors import InputError
from boldsam.inputs.sound.log_mel import LogMel
from boldsam.inputs.sound.recordings import as_samples, in_window, read_sound, windows_of
from boldsam.runs.plan import plan_for
from boldsam.sources.losses import Loss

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


def test_a_steady_sound_keeps_a_quarter_of_its_spectrum_unless_the_file_is_older():
    time = np.arange(8000)
    hum = np.array([9000 * np.sin(time * pitch) + NOISE[:8000] / 9 for pitch in (0.2, 2)], np.int16)
    old, new = (LogMel.fit(hum, 8000, keeps) for keeps in (False, True))
    assert np.abs(old(hum).mean(axis=2)).max() < 1e-4
    means = np.log(new.powers(hum)).mean(axis=1)
    kept = new(hum)[:, 0].mean(axis=1) * new.std[0]
    np.testing.assert_allclose(4 * kept, means - means.mean(axis=1, keepdims=True), atol=0.3)
    short = hum[0, :4000]
    assert np.ptp(old.example(short, old.shape, set())[:1000]) == 0
    assert new.example(short, new.shape, set())[:1000].std() > 6000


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


NOISE = np.random.default_rng(0).integers(-9999, 9999, 40_000).astype(np.int16)


def patched(path, at, content):
    whole = path.read_bytes()
    path.write_bytes(whole[:at] + content + whole[at + len(content) :])
    return path


def heard(path):
    """Return a file's samples, after checking that hops give the same."""
    samples = read_sound(path, 8000)
    hops = np.concatenate([own for _, own in windows_of(path, 8000, 4000, 4000)])
    assert np.array_equal(hops[: len(samples)], samples)
    return samples


@pytest.mark.parametrize("size", [0, 9, 1001, 1024, 0x7FFFFFFF, 0xFFFFFFFF])
@pytest.mark.parametrize(
    ("name", "subtype", "mark", "order"),
    [
        ("a.wav", "PCM_16", b"data", "little"),
        ("a.wav", "PCM_24", b"data", "little"),
        ("a.aiff", "PCM_16", b"SSND", "big"),
    ],
)
def test_a_wrong_size_in_the_header_loses_no_sample(size, name, subtype, mark, order):
    path = saved(name, NOISE, subtype=subtype)
    patched(path, path.read_bytes().index(mark) + 4, size.to_bytes(4, order))
    assert np.array_equal(heard(path), NOISE)
    assert np.array_equal(
        heard(patched(path, 4, min(36 + size, 2**32 - 1).to_bytes(4, order))), NOISE
    )


@pytest.mark.parametrize("tail", [b"LIST\x20\0\0\0INFO", b"id3 \x20\0\0\0ID3\3", b"TAGa title"])
def test_what_follows_honest_data_is_no_sound(tail):
    path = saved("a.wav", NOISE)
    path.write_bytes(path.read_bytes() + tail.ljust(40, b"x"))
    assert np.array_equal(heard(path), NOISE)


def test_a_flac_of_no_length_is_read():
    assert np.array_equal(heard(patched(saved("a.flac", NOISE), 22, bytes(4))), NOISE)


@pytest.mark.parametrize("order", [1, -1])
def test_an_mp3_with_no_length_or_a_wrong_one_is_read_to_its_end(order):
    path = saved("a.mp3", np.r_[NOISE, 0 * NOISE][::order])
    whole = path.read_bytes()
    assert len(heard(path)) == 80_000
    stream = whole[whole.index(whole[:2], 4) :]
    for content, count in [(stream, 1), (stream + b"TAG" + bytes(125), 1), (whole + whole, 2)]:
        path.write_bytes(content)
        assert 0 <= len(heard(path)) - count * 80_000 < count * 2500
    path.write_bytes(stream[:-30])
    assert len(heard(path)) > 79_000


def test_opposite_channels_do_not_cancel_and_others_are_averaged():
    even, front_end = NOISE // 2 * 2, LogMel.of(8000, len(NOISE))
    for other, expected in [
        (-even, even),
        (0 * even, even // 2),
        (even[::-1], (even + even[::-1]) // 2),
    ]:
        both = np.c_[even, other]
        assert np.array_equal(heard(saved("a.wav", both)), expected)
        assert np.array_equal(next(front_end.examples(both, front_end.shape)), expected)


def test_only_words_in_silence_are_padded_with_it_and_lose_their_whole_mean():
    def fitted(root):
        data = boldsam.data.load(root, window=1)
        return plan_for(boldsam.Recipe(augment="none"), data).preprocessing, data

    root = write_sound_folders(Path("clips"))
    own, data = fitted(root)
    assert not own.kept and not np.ptp(data.train.inputs[:, :1000], axis=1).any()
    (root / "hiss").mkdir()
    for take in range(10):
        saved(root / "hiss" / f"{take}.wav", NOISE[4000 * take :][:3000])
    own, data = fitted(root)
    assert own.kept == 0.25 and data.train.inputs[data.train.labels == 1, :1000].std() > 5000


def test_an_earlier_run_reads_its_clips_as_it_did():
    root = write_sound_folders(Path("clips"))
    patched(saved(root / "up" / "stale.wav", NOISE), 40, bytes(4))
    saved(root / "up" / "opposed.wav", np.c_[NOISE, -NOISE])
    with pytest.warns(UserWarning, match="stale.wav is empty|opposed.wav is silent"):
        old, new = (loaded(root, boldsam.Recipe(reader=n, window=5)) for n in (2, 3))
    assert len(new.train) + len(new.test) == len(old.train) + len(old.test) + 2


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
