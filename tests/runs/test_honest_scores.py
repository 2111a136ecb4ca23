"""On noise with random labels, no score is above chance, however the noise is laid out."""

import shutil
from pathlib import Path

import noise
import numpy as np
import pandas as pd
import pytest
from support import FIXTURES

import boldsam
from boldsam.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore")
LEARNER = {"model": "mlp", "width": 64, "method": "fp", "epochs": 12, "validation": 0.2}


def train(**keys):
    return boldsam.train(**LEARNER | keys, augment="none", quiet=True)


def assert_at_chance(run, independent):
    """`independent` counts the draws behind all the data. A fifth test, and 16% validate."""
    scores = {0.2: run.result["accuracy"], 0.16: run.history[-1]["validation_accuracy"]}
    for share, score in scores.items():
        assert score < 0.5 + 3 * np.sqrt(0.25 / (share * independent))


def npz():
    x, y, _ = noise.windows(takes=250)
    np.savez("w.npz", x=noise.standardised(x)[..., 0], y=y)
    return "w.npz"


@pytest.mark.parametrize(
    ("layout", "keys", "independent"),
    [
        (noise.photos, {}, 150),
        (noise.clips, {"window": 0.2}, 120),
        (npz, {}, 250),
        (noise.log, {}, 60),
        (noise.log, {"window": 10, "hop": 1}, 60),
        (noise.table, {"ignore": "id"}, 250),
    ],
    ids=["photos", "clips", "windows", "log as a table", "log", "table"],
)
def test_noise_scores_at_chance(layout, keys, independent):
    assert_at_chance(train(data=layout(), **keys), independent)


def test_those_layouts_do_leak_when_copies_are_ignored():
    assert train(data=noise.table(), ignore="id", copies="apart").result["accuracy"] > 0.7


@pytest.fixture
def rows():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(draw.normal(size=(700, 12))).add_prefix("c")
    return frame.assign(word=draw.choice(list("pqr"), 700), label=noise.coin(700))


def trained_on(run):
    stored = boldsam.store.StoredRun(run)
    split = stored.split(data := stored.data(None))
    parts = (*split.parts(data), data.test.take(split.test))
    return [set(np.asarray(part.inputs)[:, 0].tolist()) for part in parts]


@pytest.mark.parametrize("role", ["init", "teacher"])
def test_what_earlier_runs_trained_on_is_never_scored(role, rows):
    seen, earlier, rows = set(), {}, rows if role == "init" else rows.drop(columns="word")
    for count in (500, 600, 700):  # Each time the file has grown, and its rows have moved.
        rows[:count].sample(frac=1, random_state=count).to_csv(f"{count}.csv", index=False)
        run = train(data=f"{count}.csv", epochs=1, seed=count, out=str(count), **earlier)
        own, validation, test = trained_on(run)
        assert not seen & (validation | test) and len(validation) > 50 and len(test) > 15
        assert run.result["examples"] == len(test) == boldsam.evaluate(run)["examples"]
        Path(f"{count}.csv").unlink() if count < 700 else None
        seen, earlier = seen | own, {role: run.path}
    assert boldsam.evaluate(run.export("m.safetensors"))["examples"] == len(test)


def test_init_knows_photos_again_at_another_size():
    first = train(data=noise.photos(60), image_size=32, model="resnet-tiny", width=8, epochs=1)
    shutil.rmtree("photos")
    noise.photos(60, "more"), noise.photos(20, "more", first=100)
    for at, path in enumerate(sorted(Path("more").glob("*/*"))):
        path.rename(path.with_stem(f"other-{at}"))
    second = boldsam.train(
        data="more", init=first, image_size=24, epochs=1, method="fp", quiet=True
    )
    unseen = 4 * 80 - first._stored.record.data.train
    assert boldsam.evaluate(first, "more")["examples"] == unseen
    data = second._stored.data(None)
    assert 0 < second.result["examples"] < len(data.test) and len(data.test) == 4 * 16


def test_evaluate_leaves_out_the_training_rows_of_other_data(rows):
    run = train(data=rows[:500], epochs=1)
    with pytest.warns(UserWarning, match="trained on 320 of the 700 examples"):
        assert boldsam.evaluate(run, rows[::-1])["examples"] == 380


def test_a_packed_file_refuses_its_data_once_that_has_changed(rows):
    rows[:500].to_csv("t.csv", index=False)
    packed = train(data="t.csv", epochs=1).export("m.safetensors")
    rows[::-1].to_csv("t.csv", index=False)
    with pytest.raises(InputError, match="has changed"):
        boldsam.evaluate(packed)


def test_an_old_runs_examples_are_found_from_its_data():
    shutil.copytree(FIXTURES / "v3/table-run", "old")
    table, old = shutil.copy(FIXTURES / "v3/table.csv", "."), boldsam.store.StoredRun("old")
    seen = set(old.split(old.data(table)).train)
    reading = {key: old.record.recipe[key] for key in ("label", "reader") if key in old.recipe}
    run = boldsam.train(init="old", data=table, seed=9, epochs=1, quiet=True, **reading)
    validation = run._stored.split(run._stored.data(None)).validation
    assert len(validation) and not seen & set(validation)
