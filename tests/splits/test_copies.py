"""Examples with equal inputs stay on one side of every split."""

import json
import shutil
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import FIXTURES, random_images

import boldsam
from boldsam.data import Data, Examples, from_dataset, load, split
from boldsam.data.from_recipe import loaded
from boldsam.errors import InputError
from boldsam.examples.labelled import digest_of
from boldsam.splits.division import holdout_of, parts_of
from boldsam.store import StoredRun

ORDER = np.random.default_rng(0).permutation(600) % 100  # Six copies of each of 100.
IMAGES, LABELS = random_images(100, 4, 4, 1)[ORDER], ORDER % 2
ROWS = IMAGES.reshape(600, 16).astype(np.float32)
DISTINCT = random_images(600, 4, 4, 1).reshape(600, 16).astype(np.float32)
OLD_RUN, OLD_TABLE = FIXTURES / "copies-run-v1", FIXTURES / "copies-v1.csv"


def folders():
    for at, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        Path(f"set/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(f"set/{label}/{at}.{['png', 'bmp'][at % 2]}")
    return load("set")


def csv(rows=ROWS, labels=LABELS, **options):
    header = ",".join([*(f"c{at}" for at in range(rows.shape[1])), "label"])
    np.savetxt("t.csv", np.c_[rows, labels], "%g", ",", header=header, comments="")
    return load("t.csv", **options)


def npz():
    np.savez("set", x=ROWS.reshape(600, 2, 8), y=LABELS)
    return load("set.npz")


def in_memory(inputs=ROWS):
    return Data(Examples(inputs, LABELS), Examples(inputs[:20, ::-1], LABELS[:20]), ["a", "b"])


def distinct(examples):
    return {x.tobytes() for x in np.asarray(examples.inputs)}


@pytest.mark.parametrize(
    "read",
    [
        folders,
        csv,
        npz,
        in_memory,
        lambda: in_memory(IMAGES),
        lambda: from_dataset(list(zip(ROWS, LABELS, strict=True))),
    ],
)
def test_no_input_is_in_two_parts(read):
    data, recipe = read(), boldsam.Recipe(holdout=0.5, validation=0.2)
    parts = [*parts_of(data, recipe), data.train.take(holdout_of(data, recipe)), data.test]
    sets = list(map(distinct, parts))
    assert sum(map(len, sets)) == len(set().union(*sets))
    assert [len(own) for own in sets[:3]] in ([32, 8, 40], [40, 10, 50])
    assert sum(map(len, parts[:3])) == len(data.train)
    assert distinct(split(data)[0]).isdisjoint(distinct(split(data)[1]))


def test_with_no_copies_the_key_changes_nothing():
    csv(DISTINCT)
    found = []
    for copies in ("together", "apart"):
        data = loaded("t.csv", recipe := boldsam.Recipe(holdout=0.3, copies=copies))
        parts = [np.asarray(part.inputs).tobytes() for part in parts_of(data, recipe)]
        found.append([digest_of(data), *parts])
    assert found[0] == found[1]


def test_groups_that_share_a_copy_stay_together():
    sites = ORDER // 2 + 50 * (np.arange(600) % 2)  # Most inputs are at two sites.
    data = csv(np.c_[ROWS, sites], group="c16")
    sets = [distinct(part) for part in (*split(data, 0.2), data.test)]
    assert all(sets) and sum(map(len, sets)) == 100


def test_an_input_that_all_groups_share_ties_none():
    rows = np.c_[np.arange(600) * (np.arange(600) % 30 > 0), np.arange(600) // 30]
    assert len(csv(rows, np.arange(600) // 30 % 2, group="c1").test) == 120


def test_rows_that_are_equal_by_chance_are_split_one_by_one():
    codes = np.random.default_rng(0).integers(3, size=(400, 2))
    data = csv(codes, codes.sum(1) % 2)
    assert len(data.test) == 80 and {len(distinct(p)) for p in (data.test, *split(data, 0.3))} == {
        9
    }


def test_copies_can_be_split_apart():
    for source in (csv(), "t.csv"):
        run = boldsam.train(data=source, copies="apart", epochs=1, width=8, quiet=True)
        assert run._stored.record.data.train == 432 and run.result["examples"] == 120
        assert not distinct(loaded(source, run._stored.recipe).test).isdisjoint(
            distinct(csv().train)
        )


def test_the_copies_of_a_test_part_are_not_trained_on():
    data = Data(Examples(ROWS, LABELS), Examples(ROWS[ORDER < 5], LABELS[ORDER < 5]), ["a", "b"])
    with pytest.warns(UserWarning, match="30 of the 600 training examples are near copies"):
        assert distinct(parts_of(data, boldsam.Recipe())[0]).isdisjoint(distinct(data.test))


@pytest.mark.parametrize("copies", ["together", "apart"])
def test_copies_of_noise_are_not_certified_as_learnt(copies):
    data = in_memory()
    run = boldsam.train(data=data, holdout=0.5, copies=copies, epochs=15, width=64, quiet=True)
    if copies == "apart":
        with pytest.raises(InputError, match="have a copy among those it trained on"):
            run.certify(data=data)
        return
    record = run.certify(data=data)
    assert (record["examples"], record["split"]["s1"]) == (50, 300) and record["bound"] > 0.5
    assert record["copies"].startswith("500 examples repeat")
    assert run.check_certificate(data=data)["bound"] == record["bound"]


def test_a_common_input_that_the_model_gets_wrong_is_not_hidden_by_the_bound():
    labels = np.arange(1400) % 2
    rows = np.c_[4.0 * labels - 2, np.random.default_rng(0).random(1400)]
    rows[400:] = 0  # The same input, with both labels.
    data = Data(Examples(rows, labels), Examples(rows[:9] * 1.01, labels[:9]), ["a", "b"])
    run = boldsam.train(data=data, holdout=0.5, epochs=10, width=16, quiet=True)
    with pytest.warns(UserWarning, match="with every copy counted"):
        run.certify(data=data)
    assert "with every copy counted" in run.check_certificate(data=data)["copies"]


@pytest.mark.filterwarnings("ignore:with every copy counted")
def test_copies_that_disagree_are_not_judged_by_the_first_class():
    rows = np.tile(np.random.default_rng(0).normal(size=(200, 1)), (4, 1))
    labels = np.arange(800) // 600  # A quarter of each input's copies say b, so 25% is the best.
    data = Data(Examples(rows, labels), Examples(rows[:9] + 9, labels[:9]), ["a", "b"])
    run = boldsam.train(data=data, holdout=0.5, epochs=5, width=8, quiet=True)
    assert run.certify(data=data)["bound"] > 0.25
    assert run.check_certificate(data=data)["examples"] == 100


def test_files_that_share_a_name_are_split_as_in_format_1():
    for at, image in enumerate(images := random_images(40, 4, 4, 1)):
        Path(f"set/{at // 20}/{at:02}").mkdir(parents=True)
        Image.fromarray(image[..., 0]).save(f"set/{at // 20}/{at:02}/scan.png")
    contents = [image.tobytes() for image in images]
    ranked = (sorted(contents[at : at + 20], key=lambda x: sha256(x).digest()) for at in (0, 20))
    assert distinct(load("set").test) == {x for own in ranked for x in own[:4]}


def test_bound_error_names_copies():
    model = boldsam.create_model("mlp", 2, (16,), width=8)
    with pytest.warns(UserWarning, match="only 100 of the 600 inputs differ"):
        boldsam.certify.bound_error(model, ROWS, LABELS)


@pytest.mark.parametrize("read", [str, load])
def test_a_run_of_format_1_keeps_its_splits(read):
    run, data = boldsam.Run(shutil.copytree(OLD_RUN, "run")), read(OLD_TABLE)
    assert boldsam.evaluate(run, data)["nll"] == pytest.approx(run.result["nll"], rel=1e-4)
    assert boldsam.train(data=data, out="run", resume=True).result == run.result
    assert boldsam.evaluate(run.export("m.safetensors"), data)["examples"] == run.result["examples"]
    stored = json.loads(Path("run/run.json").read_text())["data"]
    recipe = StoredRun("run").recipe
    assert digest_of(own := loaded(data, recipe)) == stored["sha256"] != digest_of(load(OLD_TABLE))
    assert list(map(len, parts_of(own, recipe))) == [stored["train"], stored["validation"]]


def test_a_stored_certificate_that_counted_copies_is_named_and_can_be_renewed(monkeypatch):
    rows = DISTINCT.copy()
    held = holdout_of(in_memory(rows), boldsam.Recipe(holdout=0.5))
    rows[held[:100]] = rows[held[-1]]
    data = in_memory(rows)
    run = boldsam.train(data=data, holdout=0.5, copies="apart", epochs=1, width=8, quiet=True)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="inputs differ"):
        patch.setattr("boldsam.sources.rules.Rules.originals", lambda _, x: np.arange(len(x)))
        assert run.certify(data=data)["examples"] == 300
    with pytest.raises(InputError, match="all but 200 are copies"):
        run.check_certificate(data=data)
    assert run.certify(data=data, overwrite=True)["examples"] == 200


def test_a_stored_certificate_with_the_leak_is_named_and_never_renewed():
    run = boldsam.Run(shutil.copytree(OLD_RUN, "run"))
    for act in (run.check_certificate, lambda data: run.certify(data=data, overwrite=True)):
        with pytest.raises(InputError, match="have a copy among those it trained on"):
            act(data=OLD_TABLE)
