"""The spectral front end for series, and how `train` chooses it."""

from dataclasses import replace

import numpy as np
import pytest
from machine import windows

import boldsam
from boldsam import engine
from boldsam.data import Data, Examples
from boldsam.errors import InputError
from boldsam.inputs.series.scaling import WindowScaling
from boldsam.inputs.series.spectrum import Spectrum

PLAIN = WindowScaling([0.0], [1.0], None, 1, None)


def data_of(first, second):
    inputs, labels = np.concatenate([first, second]), np.repeat([0, 1], len(first))
    is_test = np.arange(len(labels)) % 5 == 0
    whole = Examples(inputs.astype(np.float32), labels)
    return Data(whole.take(~is_test), whole.take(is_test), ["a", "b"])


def test_a_tone_s_power_lies_in_its_band_and_the_offset_in_the_level():
    x = (3 + np.sin(2 * np.pi * 20 * np.arange(64) / 64)).reshape(1, 64, 1)
    own = Spectrum(**vars(PLAIN), window=64, edges=[0, 10, 30, 33], floors=[1.0])
    # By Parseval, half of the spectrum holds 64 / 2 times the tone's power of 1 / 2.
    np.testing.assert_allclose(own(x)[0], [3, 0, np.log(17) / 2, 0], atol=1e-3)
    np.testing.assert_array_equal(replace(own, time_axis=2)(x.swapaxes(1, 2)), own(x))


@pytest.mark.parametrize("at", [100, 300, 599])
def test_the_frames_cover_a_long_window(at):
    own, x = (
        Spectrum(**vars(PLAIN), window=700, edges=[60, 129], floors=[1.0]),
        np.zeros((1, 700, 1)),
    )
    x[0, at] = 100
    assert own(x)[0, 1] > 2


def test_a_faint_tone_gets_the_spectrum_and_a_direction_gets_the_raw_window(capsys):
    draw, steps = np.random.default_rng(0), np.arange(256)[:, None]
    noise = draw.normal(size=(2, 250, 256, 1)).cumsum(axis=2)
    tone = 0.9 * np.sin(0.5 * steps + draw.uniform(0, 7, (250, 1, 1)))
    run = boldsam.train(
        data=data_of(noise[0], noise[1] + tone), epochs=8, budget=8192, validation=0.3
    )
    assert "takes the spectrum" in capsys.readouterr().err and run.result["accuracy"] > 0.85
    assert run.recipe["front_end"] == "spectrum" and run.recipe["model"] == "mlp"
    assert (
        engine.load(run.export("m.safetensors")).predict(noise[1, :20] + tone[:20]).count("b") > 15
    )

    ramps = draw.normal(size=(2, 50, 16, 1)) + steps[:16] / 4
    run = boldsam.train(data=data_of(ramps[0], ramps[1, :, ::-1]), epochs=1)
    assert "takes the raw window" in capsys.readouterr().err and run.input_shape == (16, 1)


def test_a_run_goes_on_with_the_spectrum_of_its_init():
    data, options = data_of(windows(30), windows(30, 1, speed=35)), {"epochs": 1, "quiet": True}
    first = boldsam.train(data=data, front_end="spectrum", **options)
    more = data_of(2 * windows(30, 2), windows(30, 3, speed=35))
    second = boldsam.train(data=more, init=first.path, **options)
    assert second.preprocess(windows(2)).equal(first.preprocess(windows(2)))
    with pytest.raises(InputError, match="a spectrum is a row of numbers"):
        boldsam.train(data=data, front_end="spectrum", model="resnet-1d")
