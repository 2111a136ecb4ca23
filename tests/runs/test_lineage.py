"""Runs that build on others: `init` and `teacher`."""

import shutil

import numpy as np
import pytest
import torch
from support import Interrupt, assert_same, random_images

import boldsam
from boldsam.data import Data, Examples
from boldsam.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:for 3 epochs")


def train(**settings):
    return boldsam.train(quiet=True, **{"epochs": 1, "width": 32} | settings)


def test_a_student_learns_from_its_teacher_alone_with_classes_matched_by_name():
    teacher, digits = train(method="fp", epochs=10), boldsam.data.load()
    # Other statistics, the classes in another order, and training labels that say nothing.
    train_part = Examples(digits.train.inputs, np.arange(len(digits.train)) % 10)
    data = Data(
        train_part, Examples(digits.test.inputs, 9 - digits.test.labels), digits.classes[::-1]
    )
    student = train(data=data, teacher=teacher.path, distill=1, epochs=6)
    assert student.result["accuracy"] > 0.8


def test_a_teacher_gets_inputs_in_its_own_standardisation():
    from boldsam.inputs.images.standardization import Standardization
    from boldsam.teachers._earlier import teacher_from

    run, data, other = train(method="fp"), boldsam.data.load(), Standardization([0.9], [3.0])
    teacher, images = (
        teacher_from(run._stored, boldsam.Recipe(), data, other, torch.device("cpu")),
        data.test.inputs,
    )
    expected = boldsam.load(run)(run.preprocess(images))
    torch.testing.assert_close(
        teacher(torch.from_numpy(other(images))), expected, atol=1e-4, rtol=0
    )


def test_the_whole_recipe_resumes_to_the_same_bits_with_a_moved_teacher():
    train(method="fp", out="teacher"), train(method="ste", out="first")
    settings = {"teacher": "teacher", "init": "first", "mixup": 0.5, "label_smoothing": 0.1}
    settings |= {"epochs": 3, "real_epochs": 2, "balance": True}
    whole, settings["callbacks"] = train(**settings), [Interrupt(2)]
    with pytest.raises(KeyboardInterrupt):
        train(**settings, out="broken")
    with pytest.raises(InputError, match="not the teacher"):
        boldsam.train(resume=True, out="broken", teacher="first", callbacks=[Interrupt()])
    shutil.move("teacher", "moved"), shutil.rmtree("first")
    resumed = boldsam.train(
        resume=True, out="broken", teacher="moved", quiet=True, callbacks=[Interrupt()]
    )
    assert_same(boldsam.load(resumed).state_dict(), boldsam.load(whole).state_dict())


@pytest.mark.parametrize("method", ["bold", "ste", "fp"])
def test_init_takes_the_signs_and_the_model_of_any_kind_of_run(method):
    first = train(method=method, width=24, seed=5, out="first")
    second = boldsam.train(init="first", epochs=1, lr=0, real_lr=0, quiet=True)
    old, new = boldsam.load(first), boldsam.load(second)
    assert_same(new.linear2.weight > 0, old.linear2.weight >= 0)
    assert_same(new.head.weight, old.head.weight)
    assert (second.recipe["width"], second.recipe["seed"]) == (24, 5)


def test_init_finds_each_classs_row_by_name():
    first, digits = train(), boldsam.data.load()
    data = Data(digits.train, digits.test, digits.classes[::-1])
    second = train(init=first, data=data, lr=0, real_lr=0)
    assert_same(boldsam.load(second).head.weight, boldsam.load(first).head.weight.flip(0))


def test_init_with_other_classes_starts_a_new_head_and_other_misfits_are_named():
    train(out="first")
    part = Examples(random_images(40, 8, 8, 1), np.arange(40) % 2)
    with pytest.warns(UserWarning, match="head.weight .* starts anew"):
        train(init="first", data=Data(part, part, "ab"))
    for settings, message in [
        ({"width": 16}, r"linear1.weight is \[32, 64\] there"),
        ({"method": "fp"}, "float model cannot start"),
        ({"out": "first", "overwrite": True}, "the init run itself"),
    ]:
        with pytest.raises(InputError, match=message):
            train(init="first", **settings)


@pytest.mark.parametrize("key", ["init", "teacher"])
def test_a_run_that_learnt_from_another_is_no_prior(key):
    train(out="first", holdout=0.5)
    with pytest.raises(InputError, match=f"the {key} run may have seen"):
        train(holdout=0.5, **{key: "first"}).certify()
