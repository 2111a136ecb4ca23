"""Calling a packed model: batches, threads, images and mistakes."""

import multiprocessing
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import FIXTURES, packed, python, random_images, settled
from torch import nn

import boldsam
from boldsam import engine
from boldsam._core import code_cache, jit
from boldsam._core.files import cache_folder
from boldsam.engine.llvm import program as _program
from boldsam.errors import InputError

V1 = FIXTURES / "packed-v1.safetensors"


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    torch.manual_seed(0)
    model = settled(boldsam.create_model("resnet-tiny", width=64), 3, 32, 32)
    path = tmp_path_factory.mktemp("packed") / "resnet.safetensors"
    return boldsam.export.save(model, path, torch.zeros(1, 3, 32, 32))


@pytest.fixture(autouse=True)
def threads_share_small_work(monkeypatch):
    monkeypatch.setattr(_program, "_WORK_A_THREAD", 1000)


def inputs(count):
    return np.random.default_rng(0).standard_normal((count, 3, 32, 32), "f")


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_neither_batch_nor_threads_change_a_bit(resnet, threads):
    x, alone = inputs(41), engine.load(resnet, threads=1)
    expected = np.concatenate([alone(example[None]) for example in x])
    model = engine.load(resnet, threads=threads)
    for count in (41, 0, 1, 2, 3, 8, 21, 1):
        assert np.array_equal(model(x[:count]), expected[:count])


def test_threads_share_one_example(resnet, monkeypatch):
    model, teams = engine.load(resnet, threads=2), []
    run = model._programs[0]._library.run
    monkeypatch.setattr(
        model._programs[0]._library, "run", lambda *a: (teams.append(a[-1]), run(*a))
    )
    model(inputs(1))
    assert set(teams) == {2}


def test_many_callers_may_share_a_model(resnet):
    model, x = engine.load(resnet, threads=2), inputs(12)
    expected, spans = model(x), [slice(n % 11, n % 11 + 1 + n % 9) for n in range(150)]
    with ThreadPoolExecutor(6) as pool:
        for span, found in zip(spans, pool.map(lambda span: model(x[span]), spans), strict=True):
            assert np.array_equal(found, expected[span])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_can_use_its_parents_model(resnet):
    model, x = engine.load(resnet, threads=2), inputs(1)
    expected = model(x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(not np.array_equal(model(x), expected)))
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_thread_with_a_small_stack_can_run_a_deep_layer():
    model = boldsam.nn.BoolConv2d(512, 32, 5, padding=2).eval()
    boldsam.export.save(model, "deep.safetensors", torch.zeros(1, 512, 5, 5))
    script = """
import threading, numpy, boldsam.engine
model, x = boldsam.engine.load("deep.safetensors", threads=1), numpy.ones((1, 512, 5, 5), "f")
expected = model(x)
threading.stack_size(1 << 17)
threading.Thread(target=lambda: print((model(x) == expected).all())).start()
"""
    assert "True" in str(python("-c", script))


def test_a_model_can_be_pickled():
    model, images = engine.load(V1, threads=1), random_images(3, 8, 8, 3)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.threads == 1 and np.array_equal(*(m.probabilities(images) for m in (model, copy)))


def test_memory_does_not_grow_with_the_batch(resnet):
    model, x = engine.load(resnet, threads=2), np.broadcast_to(inputs(1), (2000, 3, 32, 32))
    tracemalloc.start()
    model(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6 < x.size * 4 / 3


def test_any_floats_in_any_layout_will_do():
    model = engine.load(V1)
    x = np.random.default_rng(0).integers(-4, 4, (5, *model.input_shape)).astype("f")
    for same in (x.astype(float), x.astype("e"), x.astype(">f4"), x.T.copy().T, x.tolist()):
        assert np.array_equal(model(same), model(x))
    assert np.array_equal(model(torch.tensor(x)), model(x))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((3, 8, 8), "f"), r"shape \[n, 3, 8, 8\], not float32 of shape \[3, 8, 8\]"),
        (np.zeros((1, 8, 8, 3), "f"), r"not float32 of shape \[1, 8, 8, 3\]"),
        (np.zeros((1, 3, 8, 8), np.uint8), "Raw images go to predict"),
        (np.zeros((1, 3, 8, 8), complex), "not complex128"),
        ("cat.jpg", "Raw images go to predict"),
        ([[1.0], [1.0, 2.0]], "no array of floats"),
        (None, "takes floats"),
    ],
)
def test_a_wrong_input_gets_one_line(x, message):
    with pytest.raises(InputError, match=message):
        engine.load(V1)(x)


def test_wrong_options_get_one_line():
    with pytest.raises(InputError, match="did you mean 'avx2'"):
        engine.load(V1, kernel="AVX-2")
    with pytest.raises(InputError, match="threads must be"):
        engine.load(V1, threads=0)


def test_an_image_gives_one_answer_in_every_form():
    model, images = engine.load(V1), random_images(3, 8, 8, 3)
    expected = model.probabilities(images)
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"{index}.png")
    assert np.array_equal(model.probabilities(["0.png", Path("1.png"), "2.png"]), expected)
    assert np.array_equal(model.probabilities(map(Image.fromarray, images)), expected)
    for lone in ("0.png", images[0], Image.fromarray(images[0]).convert("RGBA")):
        assert model.predict(lone) == [model.classes[expected[0].argmax()]]
    assert model.predict([]) == []


def test_an_image_is_turned_upright_cropped_and_scaled():
    mean = nn.Sequential(nn.AdaptiveAvgPool2d((2, 1)), nn.Flatten())
    model = packed(mean, torch.zeros(1, 1, 8, 8), preprocessing={"mean": 0, "std": 0.1})
    upright = np.full((64, 128, 3), 255, np.uint8)
    upright[32:, 16:112] = 0  # The bottom half is dark wherever the crop reaches.
    sideways, exif = Image.fromarray(np.rot90(upright)), Image.Exif()
    exif[0x0112] = 6
    sideways.save("photo.jpg", exif=exif)
    top, bottom = np.log(model.probabilities("photo.jpg")[0])
    assert 9 < top - bottom < 10


def test_predict_says_what_the_model_lacks():
    with pytest.raises(InputError, match="no preprocessing"):
        packed(nn.Linear(4, 2), torch.zeros(1, 4)).predict("cat.png")
    with pytest.raises(InputError, match="must be uint8"):
        engine.load(V1).predict(np.zeros((8, 8, 3)))


@pytest.fixture
def own_machine_code(monkeypatch):
    """In BOLDSAM_CACHE, as it is for users."""
    monkeypatch.setattr(code_cache, "cache_folder", cache_folder)


def test_compiled_code_is_reused_unless_it_is_damaged(monkeypatch, own_machine_code):
    images = random_images(2, 8, 8, 3)
    expected = engine.load(V1).probabilities(images)
    for cached in Path("cache", "compiled").iterdir():
        cached.write_bytes(cached.read_bytes()[:-100])
    assert np.array_equal(engine.load(V1).probabilities(images), expected)
    monkeypatch.delattr(jit, "optimised")
    assert np.array_equal(engine.load(V1).probabilities(images), expected)


def test_it_runs_with_nowhere_to_write(monkeypatch, own_machine_code):
    Path("taken").touch()
    monkeypatch.setenv("BOLDSAM_CACHE", "taken")
    assert len(engine.load(V1).predict(random_images(2, 8, 8, 3))) == 2


def test_predicting_imports_neither_torch_nor_numba():
    Image.fromarray(random_images(1, 8, 8, 3)[0]).save("one.png")
    script = f"""
import atexit, sys
atexit.register(lambda: print({{"torch", "numba"}} & set(sys.modules)))
import boldsam.cli
boldsam.cli.main(["predict", {str(V1)!r}, "one.png"])
"""
    printed = python("-c", script)
    assert "one.png" in printed and printed.endswith("set()\n")
