"""Near copies stay on one side of every split, and examples that are only alike do not."""

import warnings

import noise
import numpy as np
import pytest
from PIL import Image, ImageOps
from support import random_images

import boldsam
from boldsam.data import Data, Examples, load
from boldsam.errors import InputError
from boldsam.splits.division import divided
from boldsam.splits.families import Relatives
from boldsam.splits.stretches import stretches_of_log

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")


def families(inputs, labels=None):
    return Relatives(inputs, np.zeros(len(inputs), int) if labels is None else labels).families()


def parts(data, **keys):
    split = divided(data, boldsam.Recipe(validation=0.2, **keys))
    own = [data.train.take(rows) for rows in (split.train, split.validation, split.holdout)]
    return [part for part in (*own, data.test.take(split.test)) if len(part)]


def positions(part, among):
    """Where each of a part's inputs stands among the originals, in whatever order of axes."""
    known = {np.sort(x, None).astype("f").tobytes(): at for at, x in enumerate(among)}
    return np.array([known[np.sort(x, None).astype("f").tobytes()] for x in part.inputs])


def resaved_photos(originals):
    forms = ((32, 95), (16, 80), (24, 40), (64, 60))
    copies = [noise.resaved(x, *form).resize((32, 32)) for form in forms for x in originals]
    return np.stack(copies), np.tile(np.arange(len(originals)), len(forms))


def test_resized_and_recompressed_photos_make_exactly_their_families():
    images, origins = resaved_photos(random_images(100, 32, 32, 3))
    assert families(images).tolist() == origins.tolist()


def test_a_fixed_cameras_photos_differ_but_their_copies_do_not():
    scene = random_images(1, 4, 4, 3).repeat(8, 1).repeat(8, 2) // 2
    images, origins = resaved_photos(scene + random_images(100, 32, 32, 3) // 3)
    found = families(images)
    assert len(set(found[:100])) == 100 and (found == origins).mean() > 0.98


def test_handwritten_digits_and_a_classs_one_look_are_no_copies():
    digits = load("digits").train
    assert len(set(families(digits.inputs, digits.labels))) == len(digits)
    labels = np.arange(300) % 3
    alike = random_images(3, 16, 16, 3)[labels] // 2 + random_images(300, 16, 16, 3) // 16
    assert len(set(families(alike, labels))) > 290


@pytest.mark.parametrize(("rows", "modes"), [(400, 8), (100, 10), (18, 3)])
def test_draws_round_a_few_centres_are_no_copies(rows, modes):
    draw, mode = np.random.default_rng(0), np.arange(rows) % modes
    x = 5 * draw.normal(size=(modes, 20))[mode] + draw.normal(size=(rows, 20))
    assert len(set(families(x.astype("f"), mode % 2))) > 0.9 * rows


def test_repeated_rows_of_a_few_codes_are_copies_where_chance_cannot_explain_them():
    rows = np.unique(np.random.default_rng(0).integers([52, 2, 4, 3], size=(200, 4)), axis=0)
    assert len(set(families(np.tile(rows, (4, 1)).astype("f")))) == len(rows)


@pytest.mark.parametrize("size", [(64, 48), (48, 72), (80, 45)])
def test_a_photo_that_was_squeezed_into_a_square_is_a_copy_of_its_cropped_original(size):
    photos = [Image.fromarray(x).resize(size) for x in random_images(60, 14, 14, 3)]
    both = [ImageOps.fit(x, (32, 32)) for x in photos] + [x.resize((32, 32)) for x in photos]
    assert families(np.stack(both)).tolist() == 2 * list(range(60))


LAYOUTS = {
    "time first": lambda x: x,
    "channels first": lambda x: x.swapaxes(1, 2),
    "one channel": lambda x: x[..., 0],
    "interleaved": lambda x: x.reshape(len(x), -1),
    "channel after channel": lambda x: x.swapaxes(1, 2).reshape(len(x), -1),
    "as a float image": lambda x: x[:, None],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("scaled", [np.asarray, noise.standardised], ids=["raw", "standardised"])
def test_no_two_parts_share_a_recording(layout, scaled):
    x, y, starts = noise.windows(hop=16, takes=60)
    np.savez("w.npz", x=(x := LAYOUTS[layout](scaled(x))), y=y)
    takes = [set(starts[positions(part, x)] // 80) for part in parts(load("w.npz"))]
    assert [len(own) for own in takes] == [38, 10, 12] and len(set().union(*takes)) == 60


@pytest.mark.parametrize("stored", [np.float32, np.uint8])
def test_one_long_recording_is_cut_into_stretches_that_share_no_row(stored):
    signal = np.random.default_rng(0).integers(256, size=(12_000, 2)).astype(stored)
    starts = np.random.default_rng(0).permutation(np.arange(0, 11_960, 8))
    np.savez("w.npz", x=(x := signal[starts[:, None] + np.arange(40)]), y=starts // 6000)
    found = parts(load("w.npz"))
    rows = [set(np.add.outer(starts[positions(p, x)], np.arange(40)).ravel()) for p in found]
    assert sum(map(len, rows)) == len(set().union(*rows))
    assert sum(map(len, found)) > 0.8 * len(x) and all(len(set(p.labels)) == 2 for p in found)


@pytest.mark.parametrize(
    "signal",
    [
        lambda draw: draw.normal(size=(2000, 32)).cumsum(axis=1),
        lambda draw: draw.integers(-2, 3, (2000, 32)),
        lambda draw: np.sin(0.4 * np.arange(32) + draw.uniform(0, 7, (2000, 1))),
        lambda draw: draw.random((2000, 64)) < 0.2,
    ],
    ids=["walks", "few levels", "pure tones", "spikes"],
)
def test_separate_signals_are_not_taken_for_overlapping_ones(signal):
    x = signal(np.random.default_rng(0)).astype("f")
    assert Relatives(x, np.zeros(len(x), int)).overlapping_share < 0.03


def test_a_log_read_as_a_table_is_split_by_whole_runs():
    frame = noise.log().drop(columns="timestamp")
    runs = (frame.label.diff() != 0).cumsum().to_numpy()
    rows = frame.drop(columns="label").to_numpy()
    data = load(frame)
    own = [set(runs[positions(part, rows)]) for part in parts(data)]
    assert all(own) and sum(map(len, own)) == runs[-1]
    with pytest.raises(InputError, match="needs independent examples"):
        boldsam.train(data=data, holdout=0.5, epochs=1, width=8, quiet=True).certify(data=data)


def test_a_log_of_measurements_or_of_several_devices_is_found_but_a_sorted_table_is_none():
    draw, labels = np.random.default_rng(0), np.arange(3000) // 1000
    walks = draw.normal(size=(3000, 3)).cumsum(axis=0)
    assert len(set(stretches_of_log(Examples(walks[:, :2], walks[:, 2])))) == 20
    in_turns = np.arange(3000).reshape(3, -1).T.ravel()
    assert stretches_of_log(Examples(walks[in_turns], labels[in_turns])) is not None
    rows = np.c_[draw.normal(size=(3000, 2)) + 9 * labels[:, None], np.arange(3000) // 400]
    assert stretches_of_log(Examples(rows, labels)) is None


@pytest.mark.parametrize(("devices", "ticks"), [(12, 150), (100, 60), (1, 90)])
def test_a_short_log_or_one_of_many_devices_is_dealt_out_in_whole_runs(devices, ticks):
    draw = np.random.default_rng(0)
    walks = draw.normal(size=(ticks, devices, 4)).cumsum(axis=0).reshape(-1, 4)
    labels = (draw.integers(0, 2, devices) + np.arange(ticks)[:, None] // 10) % 2
    stretches = stretches_of_log(Examples(walks, labels.ravel())).reshape(-1, 10, devices)
    assert (stretches == stretches[:, :1]).all()
    assert (np.diff(stretches[:, 0], axis=0) == 1).all()


def test_near_copies_of_a_given_test_part_leave_the_training_data():
    images, origins = resaved_photos(random_images(60, 32, 32, 3))
    data = Data(
        Examples(images[10:], origins[10:] % 2), Examples(images[:10], origins[:10] % 2), "ab"
    )
    with pytest.warns(UserWarning, match="30 of the 230 training examples are near copies of test"):
        train, validation, test = parts(data)
    assert len(test) == 10 and len(train) + len(validation) == 200
    assert origins[positions(train, images)].min() == 10


def test_a_test_part_that_was_drawn_at_random_from_windows_is_scored_in_part():
    x, y, starts = noise.windows()
    data = Data(Examples(x[300:], y[300:]), Examples(x[:300], y[:300]), "ab")
    train, validation, test = (set(starts[positions(part, x)] // 80) for part in parts(data))
    assert len(train) > 70 and len(test) > 15 and not test & (train | validation)


def test_a_holdout_takes_whole_families_and_a_certificate_counts_each_once():
    images, origins = resaved_photos(random_images(50, 32, 32, 3))
    data = Data(Examples(images, origins % 2), Examples(~images[:4], origins[:4] % 2), "ab")
    own = [set(origins[positions(part, images)]) for part in parts(data, holdout=0.5)[:3]]
    assert sum(map(len, own)) == len(set().union(*own)) == 50
    run = boldsam.train(data=data, model="mlp", width=8, holdout=0.5, epochs=1, quiet=True)
    assert run.certify(data=data, draws=100)["examples"] == 25


def test_a_sensor_at_rest_is_in_every_part():
    x = (
        np.random.default_rng(0).normal(size=(400, 20, 2))
        * (y := np.arange(400) % 2)[:, None, None]
    )
    np.savez("w.npz", x=x, y=y)
    with warnings.catch_warnings(action="error"):
        found = parts(load("w.npz"))
    assert [np.bincount(part.labels).tolist() for part in found] == [[128] * 2, [32] * 2, [40] * 2]
