"""Starting from a run, distillation, smoothing, mixup, two stages and balance."""

import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import Interrupt, assert_same, random_images
from torch import nn

import boldsam
from boldsam.data import Data, Examples
from boldsam.errors import InputError
from boldsam.nn import BoolLinear
from boldsam.tasks import task_named
from boldsam.training.internal import Objective, criterion_for

pytestmark = pytest.mark.filterwarnings("ignore:for 3 epochs")


def train(**settings):
    return boldsam.train(quiet=True, **{"epochs": 1, "width": 32} | settings)


def test_the_loss_is_the_formula():
    x, y, logits = torch.randn(6, 4), torch.arange(6) % 3, torch.randn(6, 3)
    recipe = boldsam.Recipe(mixup=1, label_smoothing=0.3, distill=0.25, distill_temperature=2)
    criterion = criterion_for(recipe, task_named(), None, y.numpy(), "abc", logits)
    objective = Objective(recipe, task_named(), criterion, lambda x: x[:, :3])
    mixed, loss_of = objective.prepared(x, y, np.random.default_rng(1))
    share = max(drawn := np.random.default_rng(1).beta(1, 1), 1 - drawn)
    torch.testing.assert_close(mixed, share * x + (1 - share) * x.roll(1, 0))
    target = 0.7 * (share * F.one_hot(y) + (1 - share) * F.one_hot(y.roll(1))) + 0.1
    hard = -(target * logits.log_softmax(1)).sum(1).mean()
    p, q = (mixed[:, :3] / 2).softmax(1), (logits / 2).softmax(1)
    torch.testing.assert_close(loss_of(logits), 0.75 * hard + (p * (p / q).log()).sum(1).mean())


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
    from boldsam.inputs.standardization import Standardization
    from boldsam.runs._lineage import teacher_from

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
    with pytest.warns(UserWarning, match="trained on some of this run's validation data"):
        train(init="first", seed=1)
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


def test_activations_are_real_for_the_first_stage_alone():
    model = nn.Sequential(nn.Flatten(), BoolLinear(64, 10), nn.BatchNorm1d(10))
    are_counts = []
    model[1].register_forward_hook(
        lambda layer, _, y: are_counts.append(y.equal(y.round())) if layer.training else None
    )
    boldsam.train(model=model, method="bold", epochs=3, real_epochs=2, train_size=64, quiet=True)
    assert are_counts == [False, False, True]
    with pytest.raises(InputError, match="fewer than"):
        train(real_epochs=1)


def test_balance_shows_each_class_equally_often_and_floats_arrive_as_given():
    labels = (np.arange(120) % 10 == 0).astype(int)
    dataset = torch.utils.data.TensorDataset(
        torch.tensor(labels)[:, None] + 7.0, torch.tensor(labels)
    )
    model, seen = nn.Linear(1, 2), []
    model.register_forward_hook(lambda layer, x, _: seen.append(x[0]) if layer.training else None)
    settings = {"epochs": 1, "batch_size": 10, "validation": 0, "method": "fp", "quiet": True}
    boldsam.train(model=model, data=(dataset, dataset), balance=True, **settings)
    assert [v.tolist() for v in torch.cat(seen).unique(return_counts=True)] == [[7, 8], [60, 60]]


@pytest.mark.parametrize(
    ("augment", "expected"),
    [("none", (0, False, 0)), ("crop", (1, False, 0)), ("Cutout, flip", (0, True, 2))],
)
def test_augment_chooses_among_the_augmentations(augment, expected):
    part = Examples(random_images(8, 8, 8, 3), np.arange(8) % 2)
    recipe = train(data=Data(part, part, "ab"), width=4, augment=augment).recipe
    assert (recipe["crop"], recipe["flip"], recipe["cutout"]) == expected
