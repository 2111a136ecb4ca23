"""Scoring a run on data that it was not trained on."""

from pathlib import Path

import pytest
from support import scores, write_image_folders

import boldsam
from boldsam.data import Data, Examples
from boldsam.errors import InputError


def train(**settings):
    return boldsam.train(quiet=True, **settings)


def test_other_data_is_matched_by_class_name():
    write_image_folders(Path("pets"))
    run, pets = train(data="pets", epochs=1, width=8), boldsam.data.load("pets")
    swapped = Examples(pets.test.inputs, 1 - pets.test.labels)
    assert scores(run, Data(swapped, swapped, ["dog", "cat"])) == run.result
    with pytest.raises(InputError, match="knows no class 'bird'"):
        boldsam.evaluate(run, Data(swapped, swapped, ["dog", "bird"]))
