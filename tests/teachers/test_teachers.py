"""Teachers that are no earlier run, and examples that only a teacher labels."""

import copy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support import Interrupt, assert_same, assert_same_run, random_images
from torch import nn

import boldsam
from boldsam.data import Data, Examples
from boldsam.data.unlabelled import without_copies
from boldsam.errors import InputError
from boldsam.splits.division import parts_of
from boldsam.teachers._head import head_logits

DIGITS = boldsam.data.load()
FEW = Data(DIGITS.train.take(slice(40)), DIGITS.test, DIGITS.classes)


def train(**settings):
    return boldsam.train(**{"epochs": 2, "width": 64, "method": "bold", "quiet": True} | settings)


class Oracle(nn.Module):
    """It knows every digit, under other numbers, and counts what it is shown."""

    def __init__(self):
        super().__init__()
        known = torch.tensor(DIGITS.train.inputs).flatten(1) / 255
        self.known, self.shown = nn.Parameter(known), []
        self.head = nn.Linear(10, 3)

    def forward(self, x):
        self.shown.append(x)
        nearest = torch.cdist(x.flatten(1), self.known).argmin(1)
        return self.head(torch.eye(10)[9 - DIGITS.train.labels[nearest]])


RAW = {"teacher_mean": 0, "teacher_std": 1}


def write_images(folder, images, suffix=".png"):
    Path(folder).mkdir(exist_ok=True)
    for number, image in enumerate(images):
        Image.fromarray(image.squeeze()).save(Path(folder, f"{number:04}{suffix}"))
    return folder


def test_a_module_labels_the_unlabelled_once_and_is_not_changed():
    teacher, more = Oracle().train(), write_images("more", DIGITS.train.inputs[40:640])
    before, settings = copy.deepcopy(teacher.state_dict()), {"data": FEW, "epochs": 12}
    taught = train(teacher=teacher, unlabelled=more, **RAW, **settings)
    assert taught.result["accuracy"] > max(0.85, train(**settings).result["accuracy"] + 0.1)
    assert sum(map(len, teacher.shown)) < 650 and teacher.training
    assert_same(teacher.state_dict(), before)
    assert taught.recipe["teacher"] == "custom"


@pytest.fixture
def timm(monkeypatch):
    """Stands in for timm, with a model that says how it wants its images."""
    model = nn.Sequential(nn.Conv2d(3, 8, 5, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 1000))
    model.pretrained_cfg = {"input_size": (3, 12, 12), "mean": (0.1, 0.2, 0.3), "std": (2, 4, 8)}
    shown = []
    model.register_forward_pre_hook(lambda _, inputs: shown.append(inputs[0]))
    module = SimpleNamespace(create_model=lambda name, pretrained: {"net.a1": model}[name])
    monkeypatch.setitem(sys.modules, "timm", module)
    return shown


def test_timms_model_gets_its_own_size_and_normalisation_and_its_features_are_kept(timm):
    grey = np.arange(60, dtype=np.uint8).repeat(64).reshape(60, 8, 8, 1)
    parts = (Examples(grey[at], np.arange(60)[at] % 2) for at in np.s_[10:, :10])
    first = train(data=(data := Data(*parts, "ab")), teacher="timm:net.a1")
    level = float(parts_of(data, boldsam.Recipe())[0].inputs[[0]].max()) / 255
    expected = (level - torch.tensor([0.1, 0.2, 0.3])) / torch.tensor([2, 4, 8])
    torch.testing.assert_close(timm[0][0], expected[:, None, None].expand(3, 12, 12))
    assert sum(map(len, timm)) == 2 + 45
    assert_same_run(train(data=data, teacher="timm:net.a1"), first)
    assert sum(map(len, timm)) == 2 + 45 + 2
    train(data=data, teacher="timm:net.a1", teacher_size=11)
    assert timm[-1].shape[1:] == (3, 11, 11)


def test_a_teacher_of_a_fixed_size_is_resized_if_it_can_be_and_refused_if_not(timm):
    model = sys.modules["timm"].create_model("net.a1", True)
    model.pretrained_cfg["fixed_input_size"] = True
    settings = {"data": FEW, "teacher": "timm:net.a1"}
    train(teacher_size=11, **settings)  # It has no `set_input_size`, and needs none for this.
    with pytest.raises(InputError, match=r"built for images of 12x12.* cannot take 5x5"):
        train(teacher_size=5, **settings)
    model.set_input_size = lambda img_size: setattr(model[0], "padding", (img_size[0] - 2,) * 2)
    train(teacher_size=5, **settings)
    assert timm[-1].shape[1:] == (3, 5, 5)


@pytest.mark.download
def test_a_real_model_of_timms_teaches(capsys):
    pytest.importorskip("timm")
    train(teacher="timm:resnet18.a1_in1k", teacher_size=64, train_size=300, quiet=False)
    assert float(capsys.readouterr().err.split("The teacher gets ")[1].split("%")[0]) > 70


def test_a_head_that_knows_the_classes_is_used_whatever_their_order():
    draw, truth = np.random.default_rng(0), np.arange(500) % 3
    features = np.hstack([draw.normal(size=(500, 200)) * 9, np.eye(3)[2 - truth]]).astype("f")
    logits, accuracy = head_logits(features, truth[:30], 3, has_head=True)
    assert accuracy == 1 and (logits.argmax(1) == truth).all()


def test_a_head_for_two_classes_of_three_and_one_example_each():
    logits, accuracy = head_logits(np.eye(2, dtype="f")[[0, 1, 1, 0]], np.array([2, 0]), 3, False)
    assert accuracy is None and logits.argmax(1).tolist() == [2, 0, 0, 2]


def test_copies_of_scored_examples_are_left_out_even_as_jpegs_of_another_size():
    smooth = [Image.fromarray(image).resize((32, 32)) for image in random_images(60, 10, 10, 3)]
    images, labels = np.stack(smooth), np.arange(60) % 2
    data = Data(Examples(images[:40], labels[:40]), Examples(images[40:50], labels[:10]), "ab")
    write_images("more", images)
    copies = [
        np.array(image.resize((side, side))) for side in (24, 32, 64) for image in smooth[40:50]
    ]
    write_images("more", copies, ".jpg")
    teacher = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU())
    with pytest.warns(UserWarning, match="44 of the 90 unlabelled examples are copies"):
        run = train(data=data, model="mlp", teacher=teacher, unlabelled="more")
    assert run._stored.record.data.train == 36 + 10


def test_a_fixed_cameras_images_are_alike_and_no_copies():
    images = random_images(1, 32, 32, 3) // 2 + random_images(90, 32, 32, 3, seed=1) // 32
    with pytest.warns(UserWarning, match="1 of the 31"):
        kept = without_copies(images[59:] + 1, images[:30], [images[30:60]])
    assert np.array_equal(kept, images[60:] + 1)


def test_rows_of_a_table_are_copies_only_if_equal():
    rows = np.arange(12, dtype="f").reshape(6, 2)
    with pytest.warns(UserWarning, match="1 of the 6"):
        kept = without_copies(rows, rows[:1], [rows[1:2], rows[2:] + 0.01])
    assert np.array_equal(kept, rows[2:])


def test_a_taught_run_resumes_to_the_same_bits_and_only_with_what_it_had():
    teacher, more = Oracle(), write_images("more", DIGITS.train.inputs[40:140])
    settings = {"data": FEW, "teacher": teacher, "unlabelled": more, "mixup": 0.4, **RAW}
    whole = train(batch_parts=2, **settings)
    with pytest.raises(KeyboardInterrupt):
        train(batch_parts=2, out="broken", callbacks=[Interrupt(2)], **settings)
    again = {"data": FEW, "out": "broken", "resume": True, "callbacks": [Interrupt()]}
    for wrong, message in [
        ({}, "pass teacher= again"),
        ({"teacher": "timm:other"}, "its teacher is custom"),
        ({"teacher": Oracle()}, "its weights differ"),
        ({"teacher": teacher, "unlabelled": "more/0000.png"}, "does not hold the unlabelled"),
    ]:
        with pytest.raises(InputError, match=message):
            train(**again, **wrong)
    Path("more").rename("moved")
    assert_same_run(train(**again, teacher=teacher, unlabelled="moved"), whole)


def test_self_trains_a_float_twin_first_and_goes_on_from_either_run():
    more = write_images("more", DIGITS.train.inputs[40:90])
    settings = {"data": FEW, "teacher": "self", "unlabelled": more, "epochs": 3}
    with pytest.raises(KeyboardInterrupt):
        train(out="student", callbacks=[Interrupt(2)], **settings)
    student = train(out="student", resume=True, callbacks=[Interrupt()], **settings)
    twin = boldsam.Run("student/self-teacher")
    assert [twin.recipe[key] for key in ("method", "epochs", "width")] == ["fp", 2, 64]
    assert_same_run(student, train(**settings | {"teacher": twin}))
    written = (twin.path / "checkpoint.safetensors").stat().st_mtime_ns
    for file in Path("student").glob("*.*"):
        file.unlink()
    with pytest.raises(InputError, match="which --overwrite replaces"):
        train(out="student", **settings | {"epochs": 9})
    assert train(out="student", **settings).result == student.result
    assert (twin.path / "checkpoint.safetensors").stat().st_mtime_ns == written


def test_a_run_that_is_called_self_still_teaches():
    train(method="fp", out="self")
    assert train(teacher="self", out="student").recipe["teacher"] == "self"
    assert not Path("student/self-teacher").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"unlabelled": "."}, "need a teacher"),
        ({"unlabelled": "absent", "teacher": "self"}, "no unlabelled examples at absent"),
        ({"unlabelled": ".", "teacher": "self"}, "holds no images"),
        ({"teacher": "self", "batch_parts": 64}, "cannot give each of 64 parts"),
        ({"teacher": "timm:absent"}, "cannot get the teacher timm:absent"),
        ({"teacher": "timm:net.a1", "teacher_mean": "0,1"}, "one for each of 3 channels"),
        ({"teacher": "timm:net.a1", "teacher_std": 0}, "a number above 0"),
        ({"teacher": nn.Linear(5, 2)}, "the teacher cannot take inputs of shape"),
        ({"teacher": nn.Flatten()}, "has no parameters"),
        ({"teacher": "custom"}, "pass teacher= again"),
    ],
)
def test_mistakes_are_named_before_a_file_is_written(settings, message, timm):
    with pytest.raises(InputError, match=message):
        train(**settings, out="run")
    assert not list(Path().glob("run*"))


def test_a_missing_timm_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match=r"\[timm\]"):
        train(teacher="timm:resnet18")
