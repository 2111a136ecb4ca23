"""A budget in bytes: the file fits, and it scores as its run did."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import Interrupt, assert_computes, assert_same_run, full_recipe, random_images, slow

import boldsam
from boldsam import Recipe, engine
from boldsam.data import Data, Examples
from boldsam.engine.describing import room_for
from boldsam.engine.format.file import read
from boldsam.errors import InputError


def data_of(shape, classes=3):
    """Images if the shape has three sizes, and otherwise a table. The names do not compress."""
    draw, count = np.random.default_rng(0), max(60, 3 * classes)
    inputs = random_images(count, *shape) if len(shape) == 3 else draw.normal(size=(count, *shape))
    names = [draw.bytes(6).hex() for _ in range(classes + shape[0])]
    train, test = (Examples(inputs[at], np.arange(count)[at] % classes) for at in np.s_[20:, :20])
    return Data(train, test, names[:classes], columns=names[classes:] if len(shape) == 1 else None)


def train(data, budget, **settings):
    return boldsam.train(data=data, budget=budget, quiet=True, **{"epochs": 1} | settings)


@pytest.mark.parametrize(
    ("shape", "classes", "budget", "method"),
    [
        ((12, 10, 3), 3, 30_000, "bold"),
        ((40,), 3, 6000, "bold-sam"),
        slow((20, 90, 1), 120, 40_000, "ste"),
        slow((130, 100, 3), 2, 24_000, "bold"),
        slow((32, 32, 3), 10, 98_496, "bold"),
        slow((3, 3, 1), 2, 4000, "bold"),
    ],
)
@pytest.mark.parametrize("arithmetic", ["integer", "float"])
def test_the_file_fits_and_computes_what_the_run_does(shape, classes, budget, method, arithmetic):
    run = train(data := data_of(shape, classes), budget, method=method, arithmetic=arithmetic)
    path = run.export("model.safetensors")
    assert 0.7 * budget < room_for(read(path)) <= budget
    x = run.preprocess(data.train.inputs)
    if arithmetic == "integer":
        assert boldsam.evaluate(path, data)["nll"] == run.result["nll"]
    elif np.prod(shape) < 1000:  # With more signs, every example has one near its threshold.
        assert_computes(engine.load(path)(x), boldsam.load(run), x)
        assert boldsam.evaluate(path, data)["nll"] == pytest.approx(run.result["nll"], abs=0.02)
    assert run.validation["examples"] > 0


@pytest.mark.parametrize("shape", [(12, 10, 3), (1500,)])
def test_the_smallest_size_is_named_and_does(shape):
    data = data_of(shape)
    with pytest.raises(InputError, match="too small") as refusal:
        train(data, 1000)
    least = int(re.search(r"--budget (\d+)", str(refusal.value))[1])
    with pytest.raises(InputError, match=f"--budget {least} "):
        train(data, least - 1)
    run = train(data, least)
    assert least - 300 < room_for(read(run.export("model.safetensors"))) <= least
    with pytest.warns(UserWarning, match="over the run's budget"):
        run.export("model.safetensors", reals="float32")


def test_protected_values_that_outgrow_the_budget_are_refused(monkeypatch):
    run = train(data_of((40,)), 6000, fault_rate=0.01, epochs=2)
    assert (size := run.export("model.safetensors").stat().st_size) <= 6000
    monkeypatch.setattr("boldsam.engine.plan.narrow._WIDEST_SPREAD", 1)
    with pytest.raises(InputError, match=r"of a budget of 6,000.*--reals protected"):
        run.export("model.safetensors")
    assert Path("model.safetensors").stat().st_size == size
    with pytest.warns(UserWarning, match="over the run's budget"):
        run.export("model.safetensors", reals="protected")


def test_it_says_what_it_picked_and_resumes_and_repeats_and_passes_that_on(capsys):
    data, settings = data_of((8, 8, 3)), {"epochs": 2, "budget": "8KiB"}
    whole = boldsam.train(data=data, **settings)
    assert f"separable with stages {whole.recipe['stages']}." in capsys.readouterr().err
    with pytest.raises(KeyboardInterrupt):
        boldsam.train(data=data, out="broken", callbacks=[Interrupt(2)], **settings)
    again = {"resume": True, "callbacks": [Interrupt()], "budget": "8 KiB"}
    assert_same_run(boldsam.train(data=data, out="broken", **again), whole)
    assert_same_run(boldsam.train(whole.path / "recipe.toml", data=data), whole)
    heir = boldsam.train(data=data, init=whole.path, epochs=1)
    assert (heir.recipe["stages"], heir.recipe["budget"]) == (whole.recipe["stages"], 8192)


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        *[(text, 98_304) for text in ("96KiB", " 96 kib ", "98304", "98,304", "98304 bytes")],
        *[(value, 100_000) for value in ("100kB", "0.1MB", 100_000, 1e5, "100_000")],
    ],
)
def test_a_size_as_people_type_it(typed, size):
    assert Recipe(budget=typed).budget == size


@pytest.mark.parametrize("typed", ["96K", "96KB", "96kb"])
def test_a_size_that_may_mean_two_things_names_both(typed):
    with pytest.raises(InputError, match="write 96KiB or 96kB"):
        Recipe(budget=typed)


@pytest.mark.parametrize("typed", ["big", "-5", 0, "1,5KiB", "96 kbit", 1.5, "98.304", True, "inf"])
def test_what_is_no_size_is_refused(typed):
    with pytest.raises(InputError, match="budget must be a number of bytes"):
        Recipe(budget=typed)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "vit"}, "export with --reals int8"),
        ({"method": "fp"}, "trains floats"),
        ({"posterior": "ensemble"}, "one model"),
        ({"stages": "64x1,256x4"}, "that model takes"),
        ({"model": "mlp", "width": 512}, "that model takes"),
        ({"stages": "16x1,16x2", "width": 32}, "leave out width"),
        ({"stages": "16,32"}, "CHANNELSxBLOCKS"),
    ],
)
def test_what_a_budget_cannot_hold_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        full_recipe(Recipe(budget="16KiB", **settings), data_of((8, 8, 3)))


def test_a_radius_brings_the_probe():
    recipes = (full_recipe(Recipe(budget=9000, **k), data_of((8, 8, 3))) for k in ({}, {"k": 5}))
    assert [recipe.k for recipe in recipes] == ["as-needed", 5]


@pytest.mark.parametrize(
    ("side", "settings", "model", "stages"),
    [
        (32, {}, "separable", "32x1,128x3,192x2"),
        (224, {}, "separable", "16x1,16x1,32x1,128x3,192x2"),
        (224, {"width": 16}, "separable", "16x1,64x3,96x2"),
        (32, {"fault_rate": 0.01}, "resnet-budget", "64x1,112x2,128x2"),
    ],
)
def test_photos_get_the_best_model_without_a_budget(side, settings, model, stages):
    recipe = full_recipe(Recipe(**settings, augment="none"), data_of((side, side, 3)))
    assert (recipe.model, recipe.stages) == (model, stages)


@pytest.mark.parametrize(
    ("settings", "crop", "mixup"),
    [
        ({"epochs": 7}, 2, 0),
        ({"epochs": 8}, 3, 0),
        ({"epochs": 30}, 4, 0.4),
        ({"epochs": 30, "stages": "8x1,8x1"}, 2, 0),
        ({"epochs": 30, "augment": "crop"}, 4, 0),
        ({"epochs": 30, "mixup": 0}, 4, 0),
    ],
)
def test_augmentation_grows_with_the_epochs_and_the_bits(settings, crop, mixup):
    recipe = full_recipe(Recipe(**settings), data_of((32, 32, 3)))
    assert (recipe.crop, recipe.mixup) == (crop, mixup)


def test_values_get_a_byte_each_only_where_the_budget_needs_it():
    def largest_slope(budget):
        run = train(data_of((8, 8, 3)), budget, stages="16x1,64x2")
        graph = read(run.export("model.safetensors"))
        assert room_for(graph) <= budget
        return max(abs(node.tensors["slope"]).max() for node in graph.nodes if node.op == "prelu")

    assert largest_slope(4700) <= 127 < largest_slope(5500)
