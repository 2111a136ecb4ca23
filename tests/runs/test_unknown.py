"""A classifier with `unknown` turns away what it never saw, and the asked share of the rest."""

import numpy as np
import pytest
from machine import windows
from support import Interrupt, slow, write_sound_folders

import boldsam
from boldsam import engine
from boldsam.data import Data, Examples, load
from boldsam.engine.describing import describe
from boldsam.errors import InputError
from boldsam.inputs.arrays.scaling import Scaling
from boldsam.store import StoredRun, with_unknown
from boldsam.tasks.alarm import Alarm
from boldsam.training.unknown import with_ranges


def only(data, classes):
    parts = (part.take(part.labels < classes) for part in (data.train, data.test))
    return Data(*parts, data.classes[:classes])


def blobs(count=400, seed=0):
    labels = np.arange(count) % 2
    return Examples(
        np.random.default_rng(seed).normal(size=(count, 3)) + 4 * labels[:, None], labels
    )


def train(data, **settings):
    return boldsam.train(data=data, quiet=True, **{"unknown": "5%", "epochs": 3} | settings)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("digits"), load("digits")
    run = train(only(data, 5), budget=8192, epochs=10, validation=0.2, out=folder / "run")
    return run, run.export(folder / "m.safetensors"), data


def test_unseen_digits_are_turned_away_by_the_run_and_by_its_file(digits):
    run, path, data = digits
    assert path.stat().st_size <= 8192 and describe(path)["alarm"]["rate"] == 0.05
    found = [boldsam.evaluate(own, data) for own in (run, path)]
    assert found[0]["unknown"] == found[1]["unknown"] == run.result["unknown"] < 0.12
    assert found[0]["unseen_unknown"] == pytest.approx(found[1]["unseen_unknown"], abs=0.01)
    assert found[0]["unseen_unknown"] > 0.55 and found[0]["accuracy"] > 0.95


def test_few_bytes_go_to_centres_and_the_largest_output_counts_most(digits):
    run, _, data = digits
    stored, known = StoredRun(run), only(data, 5)
    model = with_unknown(stored, boldsam.load(run))
    assert model.unknown.size.rank == 0 and model.unknown.size.centres >= 8
    model.unknown.decoys = None
    found = model(run.preprocess(known.train.inputs[stored.split(known).train])).detach()
    largest = found[:, :-1].amax(1)
    assert float(largest.std() / (found[:, -1] + largest).std()) == pytest.approx(1.5, 0.01)


def test_the_outputs_and_probabilities_stay_those_of_the_classes(digits):
    run, path, data = digits
    model, x = engine.load(path), data.test.inputs[:20]
    logits = boldsam.load(run)(run.preprocess(x)).detach()
    assert model.classes == list("01234") and model.output_shape == (5,)
    np.testing.assert_allclose(model.outputs(x), logits, atol=1e-3)
    np.testing.assert_allclose(model.probabilities(x), logits.softmax(1), atol=1e-3)


def test_noise_and_blank_images_are_unknown(digits):
    noise = np.random.default_rng(0).integers(256, size=(50, 8, 8, 1), dtype=np.uint8)
    blank = np.broadcast_to(np.uint8([0, 60, 128, 200, 255])[:, None, None, None], (5, 8, 8, 1))
    assert set(engine.load(digits[1]).predict(np.concatenate([noise, blank]))) == {None}


@pytest.mark.parametrize("model", ["mlp-binary", "mlp"])
def test_a_reading_far_outside_is_unknown_though_the_preprocessing_clips_it(model):
    run = train(Data(blobs(), blobs(50, 1), ["low", "high"]), model=model, budget=6000)
    given = [[4, 4, 4], [0, 0, 0], [4, 4, 15], [1e30, 0, 0], [-1e6] * 3, [-2, 6, -2]]
    found = engine.load(run.export("m.safetensors")).predict(np.array(given))
    assert found == ["high", "low", None, None, None, None]


def test_columns_with_long_tails_get_wider_ranges():
    def far(tailed):
        x = np.random.default_rng(0).lognormal(0, 2 if tailed else 0.1, (600, 40))
        parts = [Examples(own, np.zeros(300, int)) for own in np.split(x, 2)]
        own = Scaling([0.0] * 40, [1.0] * 40, None)
        alarm = with_ranges(Alarm(1.0, 0.05), own, *parts)
        return alarm.is_out_of_range(x[300:], 1).mean(), alarm.ranges[0][1] / x[:300, 0].max()

    assert far(True)[0] <= 0.025 and far(True)[1] > 2.5 and far(False)[1] < 1.5


@pytest.mark.parametrize("front_end", [slow("raw"), "spectrum"])
def test_noise_and_stillness_are_unknown_in_a_series(front_end):
    def part(count, seed):
        both = [windows(count, seed), windows(count, seed + 1, speed=35)]
        return Examples(np.concatenate(both), np.repeat([0, 1], count))

    data = Data(part(110, 0), part(10, 2), ["slow", "fast"])
    run = train(data, front_end=front_end, budget=8192, epochs=20, copies="apart")
    still = np.tile([0, 9.8, 5], (10, 40, 1))
    noise = still + np.random.default_rng(0).normal(size=still.shape) * [0.7, 0.35, 0]
    model = engine.load(run.export("m.safetensors"))
    assert set(model.predict(np.concatenate([still[:1], noise, 1e9 * noise]))) == {None}
    assert model.predict(windows(20, 9)).count("slow") > 14


@pytest.mark.slow
def test_noise_and_silence_are_unknown_sounds(tmp_path):
    write_sound_folders(tmp_path / "clips", 20)
    run = train("clips", unknown="20%", validation=0.3, budget=8192, epochs=8, copies="apart")
    noise = np.random.default_rng(0).normal(0, 3000, (8, 2400)).astype(np.int16)
    assert set(engine.load(run.export("m.safetensors")).predict([*noise, 0 * noise[0]])) == {None}


def test_an_unfinished_run_exports_nothing_that_would_always_answer():
    data = Data(blobs(), blobs(50, 1), ["low", "high"])
    with pytest.raises(KeyboardInterrupt):
        train(data, out="run", callbacks=[Interrupt(2)])
    with pytest.raises(InputError, match="finish it with --resume"):
        boldsam.Run("run").export("m.safetensors")


def test_bad_settings_are_refused():
    x = blobs()
    measured = Data(*(Examples(p.inputs, p.inputs[:, 0]) for p in (x, blobs(9, 1))), ["y"])
    with pytest.raises(InputError, match="unknown is for classes, and regression has none"):
        train(measured)
    with pytest.raises(InputError, match="at least 99 to validate, and there are 40"):
        train(Data(x, blobs(9, 1), ["a", "b"]), unknown="1%")
    with pytest.raises(InputError, match="a share of up to 50%"):
        train(measured, unknown=5)
