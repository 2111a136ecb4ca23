"""Which runs round their gradients, and on how many threads."""

import json

import numpy as np
import pytest
import torch
from support import Interrupt, assert_same_run, full_recipe, random_images

import boldsam
from boldsam.backends import modes
from boldsam.data import Data, Examples
from boldsam.kernels.fused.targets import TARGETS
from boldsam.recipe import Recipe
from boldsam.recipe.settings import stored_recipe
from boldsam.training import Callback

EXAMPLES = Examples(random_images(96, 8, 8, 3), np.arange(96) % 3)
PHOTOGRAPHS = Data(EXAMPLES.take(np.arange(80)), EXAMPLES.take(np.arange(80, 96)), "abc")


def train(out, **settings):
    small = {"epochs": 2, "width": 16, "batch_size": 24, "crop": 1, "gradients": "rounded"}
    return boldsam.train(data=PHOTOGRAPHS, out=out, quiet=True, **small | settings)


@pytest.mark.parametrize(
    ("settings", "best", "expected"),
    [
        ({}, "avx2", "rounded"),
        ({"model": "vit", "method": "ste"}, "avx512", "rounded"),
        ({}, "portable", "exact"),
        ({"gradients": "exact"}, "avx2", "exact"),
        ({"model": "mlp"}, "avx2", "exact"),
        ({"model": "mlp", "gradients": "rounded"}, "portable", "rounded"),
        ({"method": "fp"}, "avx2", "exact"),
        ({"model": "mine.py:net"}, "avx2", "exact"),
        ({"kernels": False}, "avx2", "exact"),
        ({"device": "cuda:0"}, "avx2", "exact"),
    ],
    ids=str,
)
def test_rounding_is_the_default_only_where_it_pays(settings, best, expected, monkeypatch):
    usable = [target for target in TARGETS if target.name == best]
    monkeypatch.setattr("boldsam.runs.devices.usable_targets", lambda: usable)
    recipe = full_recipe(Recipe(**{"device": "cpu"} | settings), PHOTOGRAPHS)
    assert recipe.to_dict()["gradients"] == expected


def test_a_run_that_lacks_the_key_stays_exact():
    assert stored_recipe({"model": "resnet-tiny"}).to_dict()["gradients"] == "exact"


def test_a_small_mlp_takes_one_thread_unless_told():
    torch.set_num_threads(2)
    given = [{}, {"threads": 2}, {"width": 2048}, {"model": "resnet-tiny"}]
    recipes = (full_recipe(Recipe(**{"model": "mlp"} | more), PHOTOGRAPHS) for more in given)
    assert [recipe.threads for recipe in recipes] == [1, 2, 2, 2]


class Watch(Callback):
    def on_start(self, state):
        state.optimizer.register_step_pre_hook(self.look)

    def on_step_end(self, state):
        assert not modes.is_rounding()

    def look(self, *_):
        self.seen = modes.is_rounding(), torch.get_num_threads(), modes.kernel_threads()


@pytest.mark.parametrize(
    ("settings", "seen"),
    [({}, (True, 1, 2)), ({"width": 8}, (True, 2, 2)), ({"gradients": "exact"}, (False, 2, 2))],
)
def test_torch_gives_up_its_threads_only_for_a_fused_model(settings, seen):
    train("run", epochs=1, threads=2, device="cpu", callbacks=[watch := Watch()], **settings)
    assert watch.seen == seen and not modes.is_rounding()


@pytest.mark.filterwarnings("ignore:with other")
def test_a_rounded_run_resumes_to_the_same_bits_on_any_number_of_threads():
    with pytest.raises(KeyboardInterrupt):
        train("broken", device="cpu", threads=3, callbacks=[Interrupt(2)])
    resumed = boldsam.train(data=PHOTOGRAPHS, out="broken", resume=True, threads=1, quiet=True)
    assert_same_run(resumed, train("whole", device="cpu", threads=1))
    assert json.loads((resumed.path / "run.json").read_text())["recipe"]["gradients"] == "rounded"
