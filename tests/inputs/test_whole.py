"""The front ends in whole numbers, beside the float ones that a model is trained on."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
from front_end_cases import FRONT_ENDS, front_end, with_extremes

from boldsam.errors import InputError
from boldsam.inputs.arrays.scaling import Scaling
from boldsam.inputs.bands import hann
from boldsam.inputs.fourier import WIDE_BITS, Transform, bit_lengths, logarithms
from boldsam.inputs.series.spectrum import Spectrum
from boldsam.inputs.sound.bands import RATES
from boldsam.inputs.sound.log_mel import LogMel


def as_floats(own, x):
    whole = own.whole(x)
    assert whole.dtype == np.int16
    return np.ldexp(whole.astype(float), own.exponent)


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_it_follows_the_float_front_end(name):
    (own, _), x = front_end(name), with_extremes(name)
    np.testing.assert_allclose(as_floats(own, x), own(x), atol=1 / 200, rtol=0)
    assert own.whole(x[:0]).shape == (0, *own(x).shape[1:])


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_an_example_does_not_depend_on_its_batch(name):
    own, x = front_end(name)
    many = np.concatenate([x] * (200 // len(x)))
    np.testing.assert_array_equal(own.whole(many)[-3:], own.whole(x[-3:]))


def test_steps_and_words_give_the_very_same_signs():
    own, x = front_end("steps")[0], with_extremes("steps")
    assert own.exponent == 0
    np.testing.assert_array_equal(own.whole(x), own(x))


def test_a_reading_is_clipped_or_dropped_at_its_limits():
    own = Scaling([100.0], [0.5], None, [[-40, -2, 3, 50]])
    x = np.array([[79.9], [80], [99.5], [100.25], [125], [125.1], [np.inf], [1e300]])
    assert own.exponent == -13
    assert (own.whole(x)[:, 0] / 2**13).tolist() == [0, -2, -1, 0.5, 3, 0, 0, 0]


def test_a_far_reading_saturates_and_leaves_the_others_their_precision():
    own = Scaling([0.0], [1e-3], None, [[-(10**25), -(10**20), 5000, 10**6]])
    x = np.array([[-3e38], [-1], [1e-5], [0.2], [4]])
    assert as_floats(own, x)[:, 0].tolist() == [-255, -255, 1 / 128, 200, 255]


def test_what_whole_numbers_cannot_do_stays_float():
    limits, (spectrum, _), (sound, _) = (
        [[-9, -2, 2, 9]],
        *map(front_end, ["spectrum of 600", "8 kHz"]),
    )
    table = front_end("scaled table")[0]
    rules = [{k: v for k, v in rule.items() if k != "limits"} for rule in table.rules]
    assert Scaling([1e6], [1.0], None, limits).exponent is not None
    for own in [
        Scaling([0.0], [1.0], None),
        Scaling([1e9], [1.0], None, limits),
        replace(table, rules=rules),
        replace(spectrum, limits=None),
        replace(spectrum, window=1 << 17),
        replace(sound, std=[1e-3]),
        replace(sound, std=[1e29]),
        replace(sound, mean=[100.0]),
        replace(sound, step=1, samples=100_000),
    ]:
        assert own.exponent is None


@pytest.mark.parametrize("name", ["row", "spectrum of 50", "steps"])
def test_a_gap_is_refused_where_the_model_knows_none(name):
    own, x = front_end(name)
    with pytest.raises(InputError, match="finite"):
        own.whole(np.full_like(x[:1], np.nan))


def test_a_stream_s_frames_are_those_of_a_window():
    own, x = front_end("window")
    np.testing.assert_array_equal(own.framer(is_whole=True)(x[0]), as_floats(own, x)[0])


def test_logarithms_and_lengths_hold_for_every_size():
    x = np.array([(1 << bits) + near for bits in range(2, 63) for near in (-1, 0, 1)] + [1, 2])
    assert bit_lengths(x).tolist() == [int(own).bit_length() for own in x]
    x = np.concatenate([x, np.arange(1, 5000), np.arange(1 << 20, 1 << 21, 31)])
    assert abs(logarithms(x) - 1024 * np.log2(x)).max() < 3


def test_no_constant_is_so_near_a_half_that_another_cpu_would_round_it_otherwise():
    def margin(values):
        return abs(values % 1 - 0.5).min()

    # A cosine that is off by 4 in its last place moves these by under 10⁻⁶.
    assert margin(np.cos(2 * np.pi * np.arange(512) / 512) * 2**WIDE_BITS) > 1e-5
    assert min(margin(hann(frame) * 2**WIDE_BITS) for frame in range(2, 257)) > 1e-5
    turns = Transform(512).turns
    np.testing.assert_array_equal(turns[:129, 1], -turns[128::-1, 0])


def test_the_bits_are_part_of_the_format():
    x = (np.arange(4800) ** 2 % 6007 - 3000).reshape(1, -1)
    scales = {"mean": [10.0], "std": [1500.0], "columns": None, "limits": [[-90, -1, 3, 90]]}
    bands = {"window": 4800, "edges": [0, 3, 20, 129], "floors": [0.02]}
    found = [
        Scaling(**scales).whole(x.T),
        Spectrum(**scales, hop=1, group=None, **bands).whole(x[..., None]),
        *(replace(LogMel.of(rate, 4800), kept=0.25).whole(x.astype(np.int16)) for rate in RATES),
    ]
    checks = [3542747537, 1835468583, 2057491512, 3537602385]
    assert [zlib.crc32(own.astype("<i2").tobytes()) for own in found] == checks
