"""What one would train in our place: an int8 CNN for sound and series, and boosting for tables.

    python benchmarks/input_peers.py NAME "data='clips', budget='16KiB'" --seeds 0 1 2

The second argument holds the keywords of our own run. The CNN gets that run's split, features,
augmentation and epochs, and only its weights and their scales count against the budget. Each seed
adds a line to --out. A --trial gets no test figure.
"""

import argparse
import ast
import json
import tempfile
import time
import warnings
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from inference_peers import quantised_onnx
from int8_peer import CALIBRATION_EXAMPLES, accuracy, bytes_of, resnet8
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from torch import nn

import boldsam
from boldsam.data import Data, Examples
from boldsam.data.from_recipe import loaded
from boldsam.families.resnet_1d import OneRow
from boldsam.inputs.kinds import kind_of
from boldsam.runs.plan import plan_for
from boldsam.splits.division import parts_of
from boldsam.store import describe_environment
from boldsam.training.batches import Batches
from boldsam.training.world import ALONE


def cnn(shape: tuple[int, ...], classes: int, last: int) -> nn.Module:
    widths = [round(last / 1.5**steps) for steps in (2, 1, 0)]
    if len(shape) == 3:
        return resnet8(shape[0], classes, widths, 2)
    layers: list[nn.Module] = [OneRow(1)]
    sizes = [shape[1], widths[0], widths[1], widths[1], last, last]
    for inputs, outputs, stride in zip(sizes, sizes[1:], (2, 2, 1, 2, 1), strict=False):
        conv = nn.Conv2d(inputs, outputs, (1, 5), stride, (0, 2), bias=False)
        layers += [conv, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(last, classes))


def in_int8(
    data: Data, recipe: boldsam.Recipe, scored: dict[str, Examples], lr: float
) -> dict[str, Any]:
    known, sizes = parts_of(data, recipe)[0], (data.input_shape, len(data.classes))
    kind = kind_of(data, recipe)
    preprocessing = kind.fit(data, known, recipe, {})
    last = next(n for n in count(8) if bytes_of(cnn(*sizes, n + 1)) > recipe.budget)
    torch.manual_seed(recipe.seed)
    model = cnn(*sizes, last).to(memory_format=torch.channels_last)
    x = torch.from_numpy(preprocessing(known.inputs[:CALIBRATION_EXAMPLES]))
    if data.sample_rate:
        model[0][0].fit_basis(x[:128])
    batches = Batches(known, kind, preprocessing, recipe, x, ALONE)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    steps = recipe.epochs * batches.steps
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, steps, pct_start=0.1)
    for batch in (b for _ in range(recipe.epochs) for b in batches.epoch(torch.default_generator)):
        optimizer.zero_grad()
        F.cross_entropy(model(batch.x), batch.y).backward()
        optimizer.step()
        rates.step()
    with tempfile.TemporaryDirectory() as folder:
        path = quantised_onnx(model.eval(), x, Path(folder))
        scores = {name: accuracy(path, part, preprocessing) for name, part in scored.items()}
    return {"bytes": bytes_of(model)} | scores


def boosted(data: Data, recipe: boldsam.Recipe, scored: dict[str, Examples]) -> dict[str, Any]:
    """Validation data chooses among four settings."""
    known, validation = parts_of(data, recipe)
    is_regression = recipe.task == "regression"
    kind = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    words = [name in (data.categories or {}) for name in data.columns]
    models = [
        kind(max_iter=rounds, max_leaf_nodes=leaves, categorical_features=words, random_state=0)
        for rounds in (100, 400)
        for leaves in (8, 31)
    ]
    for model in models:
        model.fit(np.asarray(known.inputs), known.labels)
    best = max(models, key=lambda m: m.score(np.asarray(validation.inputs), validation.labels))
    return {name: best.score(np.asarray(p.inputs), p.labels) for name, p in scored.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("keywords")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--lr", type=float, default=0.02)
    parser.add_argument("--trial", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("input-peers.jsonl"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    call: Any = ast.parse(f"f({options.keywords})", mode="eval").body
    keywords = {one.arg: ast.literal_eval(one.value) for one in call.keywords}
    for seed in options.seeds:
        given, started = boldsam.Recipe(**keywords, seed=seed), time.process_time()
        recipe = plan_for(given, data := loaded(given.data, given)).recipe
        parts = {"validation": parts_of(data, recipe)[1]} | (
            {} if options.trial else {"test": data.test}
        )
        scored = {name: part for name, part in parts.items() if len(part)}
        if data.train.inputs.ndim == 2 and data.columns:
            found = boosted(data, recipe, scored)
        else:
            found = {"lr": options.lr} | in_int8(data, recipe, scored, options.lr)
        line = {"name": options.name, "keywords": options.keywords, "seed": seed, **found}
        line["seconds"] = round(time.process_time() - started)
        print(seed, found, line["seconds"])
        with options.out.open("a") as file:
            print(json.dumps(line | {"environment": describe_environment()}), file=file)


if __name__ == "__main__":
    main()
