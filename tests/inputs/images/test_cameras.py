"""Frames as cameras give them: the C that fits one to a model, and training for a grey sensor."""

import ctypes
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
from c_support import STRICT, needs
from PIL import Image
from support import random_images, write_image_folders

import boldsam
from boldsam import engine
from boldsam.data import load
from boldsam.engine.c.files import write_c
from boldsam.engine.format.graph import Graph, Node
from boldsam.errors import InputError
from boldsam.inputs.images.decoding import fitted_image
from boldsam.inputs.images.standardization import Standardization

GREY, RGB888, RGB565, RGB565_SWAPPED = range(4)


def helper_for(shape):
    own = Standardization([0.5] * shape[0], [0.25] * shape[0])
    nodes = [Node("clamp", (0,), {"min": 0.0, "max": None})]
    write_c(Graph(shape, nodes, shape, None, own), Path("eye.c"))
    Path("fit.c").write_text(
        '#include "eye.h"\nint fit(const uint8_t *frame, int w, int h, int kind, uint8_t *out) {\n'
        "return eye_frame(frame, w, h, kind, out); }\n"
    )
    subprocess.run(["cc", *STRICT, "-shared", "-fPIC", "fit.c", "-o", "fit.so"], check=True)
    compiled = ctypes.CDLL(str(Path("fit.so").absolute())).fit

    def fit(frame, format):
        out = np.zeros((*shape[1:], shape[0]), np.uint8)
        status = compiled(frame.tobytes(), *frame.shape[1::-1], format, out.ctypes)
        return status or out

    return fit


@needs("host")
@pytest.mark.parametrize("shape", [(3, 12, 16), (1, 9, 5)])
def test_a_frame_is_cropped_and_scaled_as_predict_does(shape):
    fit = helper_for(shape)
    for size in [(120, 160), (33, 17), (4, 7), (1, 1), shape[1:]]:
        (colour,) = random_images(1, *size, 3)
        fields = colour.astype(int) >> [3, 2, 3]
        words, widened = fields @ [2048, 32, 1], (fields * 255 / [31, 63, 31]).round().astype("u1")
        for format, frame, seen in [
            (GREY, colour[..., :1], colour[..., :1]),
            (RGB888, colour, colour),
            (RGB565, words.astype(">u2"), widened),
            (RGB565_SWAPPED, words.astype("<u2"), widened),
        ]:
            gaps = abs(fit(frame, format).astype(int) - fitted_image(seen, shape, set()))
            assert gaps.max() <= 2 and gaps.mean() <= 1
    white = np.full((128 * shape[1], 128 * shape[2]), 0xFFFF, "u2")
    assert (fit(white, RGB565) == 255).all()
    too_large = np.zeros((129 * shape[1], 129 * shape[2]), "u1")
    assert fit(too_large, GREY) == fit(white, 4) == fit(white[:0], GREY) == -1


def test_grey_trains_on_what_a_grey_sensor_sees():
    images = write_image_folders(Path("photos"))
    np.savez("photos.npz", x=random_images(20, 8, 8, 3), y=np.arange(20) % 2)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*colours")
        assert load("photos.npz", grey=True).train.inputs.shape[1:] == (8, 8, 1)
        first = load("photos", grey=True).test.inputs[0, ..., 0]
        assert (first == Image.fromarray(images["test", "cat"][0]).convert("L")).all()
        run = boldsam.train(data="photos", grey=True, epochs=1, stages="16x1", out="run")
        assert (run.recipe["model"], run.input_shape) == ("separable", (1, 8, 8))
        file = run.export("model.safetensors")
        assert boldsam.evaluate(file)["nll"] == pytest.approx(boldsam.evaluate(run)["nll"], 1e-3)
    assert engine.load(file).outputs(first).shape[-1] == 2
    with pytest.raises(InputError, match="grey is for images"):
        Path("a.csv").write_text(
            "a,b,y\n" + "".join(f"{n * 7 % 9},{n % 4},{n % 2}\n" for n in range(40))
        )
        load("a.csv", label="y", grey=True)
