"""Several sources, joined into one data set."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image
from support import Interrupt, assert_same_run, chirp, random_images, write_sound_folders

import boldsam
from boldsam.cli import main
from boldsam.data import load
from boldsam.errors import InputError

SMALL = {"model": "mlp", "width": 16, "epochs": 2, "quiet": True}


def photos(root, counts, side=8, seed=0):
    for number, (name, count) in enumerate(counts.items()):
        Path(root, name).mkdir(parents=True)
        for at, image in enumerate(random_images(count, side, side, 3, seed=10 * seed + number)):
            Image.fromarray(image).save(Path(root, name, f"{at}.png"))
    return root


def table(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return path


def named(data, part):
    """Each example's bytes, with the name of its class."""
    return {(x.tobytes(), data.classes[y]) for x, y in zip(part.inputs, part.labels, strict=True)}


def test_a_second_source_adds_its_examples_and_moves_none_of_the_first():
    one = load(photos("a", {"cat": 20, "dog": 20}))
    other = load(photos("b", {"ant": 10, "dog": 5}, side=12, seed=1), image_size=8)
    both = load(["a", Path("b"), "./a"])
    assert both.classes == ("cat", "dog", "ant")
    assert named(both, both.train) == named(one, one.train) | named(other, other.train)
    assert named(both, both.test) == named(one, one.test) | named(other, other.test)
    assert len(both.train) + len(both.test) == 55


def test_one_new_photo_is_trained_on():
    one = load(photos("a", {"cat": 10, "dog": 10}))
    both = load(["a", photos("b", {"dog": 1}, seed=1)])
    assert (len(both.train), len(both.test)) == (len(one.train) + 1, len(one.test))


def test_copies_go_to_the_side_of_their_originals():
    one = load(photos("a", {"cat": 20, "dog": 20}))
    for file in shutil.copytree("a", Path("b")).glob("*/*"):
        file.rename(file.with_stem(f"copy-{file.stem}"))
    both = load(["a", "b"])
    assert named(both, both.test) == named(one, one.test)
    assert named(both, both.train) == named(one, one.train)


def test_arrays_of_images_are_scaled_to_the_first_source():
    np.savez("b.npz", x=np.full((1, 16, 16, 3), 200, np.uint8), y=[7])
    both = load(["digits", "b.npz"])
    assert (both.train.inputs[-1] == 200).all() and both.train.labels[-1] == 7


def test_sound_takes_the_first_sources_rate_and_window():
    one = load(write_sound_folders(Path("a")))
    Path("b/up").mkdir(parents=True)
    soundfile.write("b/up/0.wav", chirp(True, 16000, seconds=0.2), 16000)
    both = load(["a", "b"])
    assert both.sample_rate == 8000
    assert both.train.inputs.shape == (len(one.train) + 1, one.train.inputs.shape[1])


def test_columns_and_words_are_matched_by_name():
    rows = [(at * 7 % 20, ["red", "blue"][at % 2], "yn"[at % 3 > 0]) for at in range(20)]
    table("a.csv", "size colour label", rows)
    more = [("n", "green", 100), ("n", "blue", 101), ("y", "", 102)]
    both = load(["a.csv", table("b.csv", "label colour size", more)])
    words = both.categories["colour"]
    found = {
        (size, "" if np.isnan(code) else words[int(code)], both.classes[label])
        for part in (both.train, both.test)
        for (size, code), label in zip(part.inputs, part.labels, strict=True)
    }
    assert found == {*rows, *(row[::-1] for row in more)}


@pytest.mark.parametrize("test_groups", [[], ["p1", "p12"]])
def test_a_group_with_one_name_stays_on_one_side(test_groups):
    for path, people, start in [("a.csv", range(10), 0), ("b.csv", range(14), 0.5)]:
        rows = [(p, start + n * 3 % 4, f"p{p}", "yn"[n % 2]) for n in range(4) for p in people]
        table(path, "who x person label", rows)
    both = load(["a.csv", "b.csv"], group="person", test_groups=test_groups)
    train, test = ({*part.inputs[:, 0].tolist()} for part in (both.train, both.test))
    assert not train & test and len(train | test) == 14
    assert len({*both.train.groups}) == len(train)
    alone = {*load("a.csv", group="person").test.inputs[:, 0].tolist()}
    assert test == {1, 12} if test_groups else test & {*range(10)} == alone


def test_sources_that_cannot_be_joined_are_refused_with_the_cause():
    photos("a", {"cat": 5, "dog": 5}), photos("b", {"Cat": 2}, seed=1)
    table("t.csv", "x y label", [(at * 7 % 10, at % 3, "ab"[at % 2]) for at in range(10)])
    table("u.csv", "x label", [(1, "a")])
    for sources, message in [
        (["a", "t.csv"], "cannot join t.csv to a, which holds images: it holds numbers"),
        (["t.csv", "a"], "with the columns .*: it holds images"),
        (["t.csv", "u.csv"], "cannot join u.csv .*'y'"),
        (["a", "b"], "both 'cat' and 'Cat'"),
        (["a", "digits"], "one numbers its classes"),
        (["a", load("a")], "only names and paths"),
    ]:
        with pytest.raises(InputError, match=message):
            boldsam.train(data=sources, **SMALL)


def test_a_run_on_two_sources_resumes_scores_and_exports_from_anywhere(monkeypatch):
    sources = [photos("a", {"cat": 20, "dog": 20}), photos("b", {"dog": 10}, seed=1)]
    whole = boldsam.train(data=sources, holdout=0.2, **SMALL)
    assert whole.recipe["data"] == sources and whole.result["examples"] == 10
    assert boldsam.evaluate(whole.export("m.safetensors"))["examples"] == 10
    assert whole.certify()["claims"]
    assert boldsam.train(init=whole, **SMALL).result["examples"] == 10
    with pytest.raises(KeyboardInterrupt):
        boldsam.train(whole.path / "recipe.toml", out="cut", quiet=True, callbacks=[Interrupt(2)])
    whole = boldsam.Run(whole.path.absolute())
    monkeypatch.chdir("a")
    resumed = boldsam.train(out="../cut", resume=True, quiet=True, callbacks=[Interrupt()])
    assert_same_run(resumed, whole)
    assert boldsam.evaluate(resumed)["examples"] == 10


def test_the_commands_take_every_data_flag(capsys):
    photos("a", {"cat": 20, "dog": 20}), photos("b", {"ant": 10}, seed=1)
    train = "train --model mlp --epochs 1 --out run --augment crop --augment flip"
    for line in (train, "evaluate run"):
        with pytest.raises(SystemExit, match="0"):
            main(f"{line} --data a --data b --json".split())
        assert json.loads(capsys.readouterr().out)["examples"] == 10
    assert boldsam.Run("run").recipe["augment"] == ["crop", "flip"]


def test_a_second_log_is_cut_into_the_first_ones_windows():
    draw = np.random.default_rng(0)
    for path, header, count in [("a.csv", "t x y label", 800), ("b.csv", "t y x label", 40)]:
        rows = [(at / 50, *draw.normal(size=2), "ab"[at // 400]) for at in range(count)]
        table(path, header, rows)
    one, both = (load(source, window=10) for source in ("a.csv", ["a.csv", "b.csv"]))
    assert both.columns == one.columns and named(one, one.test) <= named(both, both.test)
    assert len(both.train) + len(both.test) > len(one.train) + len(one.test)


def test_windows_that_overlap_test_ones_stay_out_of_training():
    draw = np.random.default_rng(0)
    for name in ("a.npz", "b.npz"):
        log = draw.normal(size=(3000, 2)).astype("f")
        windows = np.stack([log[at : at + 32] for at in range(0, 2960, 8)])
        np.savez(name, x=windows, y=np.arange(len(windows)) // 185)
    both = load(["a.npz", "b.npz"])
    train, test = (
        {*part.inputs.ravel().view(np.int64).tolist()} for part in (both.train, both.test)
    )
    assert test and not train & test
