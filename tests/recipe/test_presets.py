"""The defaults, against the measurements that chose them."""

import json

import numpy as np
from support import ROOT, full_recipe, random_images

import boldsam
from boldsam.data import Data, Examples


def test_the_defaults_for_few_images_are_the_searchs_choices():
    chosen = json.loads((ROOT / "results/cpu/report.json").read_text())["groups"][0]["methods"]
    images = Examples(random_images(5700, 4, 4, 1), np.arange(5700) % 2)
    data = Data(images.take(np.s_[100:]), images.take(np.s_[:100]), "ab")
    for settings in (method["settings"] for method in chosen if method["search"]):
        given = {"model": "resnet-tiny", "method": settings["method"]}
        few, many = (
            full_recipe(boldsam.Recipe(**given, train_size=n), data).to_dict() for n in (5000, 5001)
        )
        assert few | settings | {"batch_parts": 1} == few | {"batch_parts": 1}
        assert many["weight_decay"] < few["weight_decay"]
