"""Anomaly models beside their peers, and `--unknown` beside the softmax.

    python benchmarks/anomalies.py development|fan|skab|adbench|digits|cifar10 [--seeds 0 1 2]

Each part replaces its entry in anomalies.json. `development` chooses the peers' settings, and so
comes first. A peer gets our training examples, our features, our file's bytes and, for its
threshold, our held-out stretches. docs/results/anomalies.md says where the data is from.
"""

import argparse
import json
import shlex
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from anomaly_peers import PEERS
from numpy.lib.stride_tricks import sliding_window_view

import boldsam
from boldsam import engine
from boldsam.data import Data, Examples, load
from boldsam.engine.c.check import compared
from boldsam.engine.format.file import read
from boldsam.metrics import auroc
from boldsam.store import StoredRun, describe_environment
from boldsam.tasks.alarm import threshold_for
from boldsam.training.anomaly import features_of, folds_of, scores_of

DATA, OUT = Path("data"), Path(__file__).with_suffix(".json")
RATE, USUAL_BYTES = 0.01, 16_384
TABLES = "annthyroid cardio letter mammography PageBlocks pendigits satellite satimage-2 vowels"
TABLES += " Waveform"
DEVELOPMENT = "fault glass Ionosphere landsat magic.gamma Pima shuttle SpamBase Stamps thyroid"
DEVELOPMENT += " Wilt yeast breastw WDBC optdigits vertebral"
SKAB_ROWS, SKAB_WINDOW = 400, 20

Figures = dict[str, Any]


def train(data: Any, seed: int, folder: Path, **settings: Any) -> boldsam.Run:
    place: Figures = {"out": folder / "run", "overwrite": True, "quiet": True, "threads": 1}
    return boldsam.train(data=data, seed=seed, **place, **settings)


def scores_by_method(
    run: boldsam.Run, data: Any, inputs: np.ndarray, size: int, needs_thresholds: bool = True
) -> Iterator[tuple[str, np.ndarray, float]]:
    """Yield each method's name, its scores of these inputs, and its threshold."""
    stored, seed = StoredRun(run), run.recipe["seed"]
    own, whole = stored.preprocessing, stored.data(data)
    normal = whole.train.take(np.sort(stored.split(whole).train))
    x, tested = features_of(own, normal.inputs), features_of(own, inputs)
    model: Any = boldsam.load(run)
    assert stored.alarm
    yield "boldsam", scores_of(model, tested), stored.alarm.threshold
    for name, setting in json.loads(OUT.read_text())["development"]["settings"].items():
        fit, held_out = PEERS[name][0], np.zeros(len(x))
        folds = folds_of(normal, own.overlap(inputs.shape[1:])) if needs_thresholds else ()
        for is_fitted, is_held in folds:
            held_out[is_held] = fit(x[is_fitted], size, seed, setting)(x[is_held])
        yield name, fit(x, size, seed, setting)(tested), threshold_for(held_out, RATE, 0)


def halves(name: str, seed: int, most: int | None = None) -> Data:
    """Return half of a table's normal rows to train on, and all its other rows to test on."""
    table = np.load(next((DATA / "adbench").glob(f"*_{name}.npz")))
    whole = Examples(table["X"].astype(np.float32), table["y"].astype(int))
    order = np.random.default_rng(seed).permutation(len(whole))
    normal = order[whole.labels[order] == 0]
    own = normal[: len(normal) // 2]
    rest = np.random.default_rng(seed).permutation(order[~np.isin(order, own)])
    return Data(whole.take(own[:most]), whole.take(rest[:most]), ["normal", "outlier"])


def development(seeds: list[int], folder: Path) -> Figures:
    tables, found = [halves(name, 0, 3000) for name in DEVELOPMENT.split()], dict[str, Any]()
    for name, (fit, settings) in PEERS.items():
        found[name] = {}
        for setting in settings:
            scores = (fit(t.train.inputs, USUAL_BYTES, 0, setting)(t.test.inputs) for t in tables)
            labels = (table.test.labels for table in tables)
            each = [auroc(s[y == 0], s[y == 1]) for s, y in zip(scores, labels, strict=True)]
            found[name][setting] = float(np.mean(each))
    return {
        "auroc": found,
        "settings": {name: max(own, key=own.get) for name, own in found.items()},
    }


def adbench(seeds: list[int], folder: Path) -> Figures:
    found: Figures = {}
    for name, seed in ((name, seed) for name in TABLES.split() for seed in seeds):
        data, options = halves(name, seed), {"task": "anomaly", "normal": "normal"}
        run = train(data, seed, folder, copies="apart", budget=USUAL_BYTES, **options)
        size, y = run.export(folder / "m.safetensors").stat().st_size, data.test.labels
        for method, scores, _ in scores_by_method(run, data, data.test.inputs, size, False):
            own = found.setdefault(name, {}).setdefault(method, [])
            own.append(auroc(scores[y == 0], scores[y == 1]))
    return {"auroc": found}


def fan(seeds: list[int], folder: Path) -> Figures:
    """Train on each healthy speed's first 400 recordings, and test on all later or faulty ones."""
    root, states = DATA / "fan-split", sorted((DATA / "fan").glob("fan_*_weight"))
    healthy = [state.name for state in states if state.name.endswith("0_weight")]
    for state in () if root.exists() else states:
        for at, file in enumerate(sorted(state.glob("*.csv"))):
            part = "train" if state.name in healthy and at < 400 else "test"
            (root / part / state.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, root / part / state.name)
    found: Figures = {}
    for seed in seeds:
        run = train(root, seed, folder, task="anomaly", normal=healthy, window=200, budget="8KiB")
        size = (path := run.export(folder / "m.safetensors")).stat().st_size
        test = (data := StoredRun(run).data(None)).test
        is_fault = ~np.isin(data.classes, healthy)[test.labels]
        for method, scores, threshold in scores_by_method(run, None, test.inputs, size):
            good, bad = scores[~is_fault], scores[is_fault]
            own = {"auroc": auroc(good, bad), "missed": np.mean(bad <= threshold)}
            found.setdefault(method, []).append(own | {"false_alarms": np.mean(good > threshold)})
        source, graph = run.export(folder / "m.c"), read(path)
        on_chip = compared(source, graph, test.inputs[::12], "cortex-m4")
        on_chip["host_agreement"] = compared(source, graph, test.inputs, "host")["agreement"]
        kept = "examples", "agreement", "host_agreement", "most_instructions", "flash_bytes"
        found["boldsam"][-1] |= {key: on_chip[key] for key in (*kept, "ram_bytes")}
        found["boldsam"][-1] |= {"bytes": size, "front_end": graph.preprocessing.summary()}  # type: ignore[union-attr]
    return found | {"normal": int((~is_fault).sum()), "faults": int(is_fault.sum())}


def skab(seeds: list[int], folder: Path) -> Figures:
    """Fit a model to each log's first 400 rows, and judge each later row by the window up to it."""
    counts: dict[tuple[str, int], Any] = {}
    for path in sorted((DATA / "skab" / "data").glob("*/[0-9]*.csv")):
        log = pd.read_csv(path, sep=";")
        readings, is_fault = log.iloc[:, 1:9], log["anomaly"].to_numpy()[SKAB_ROWS:] > 0
        windows = sliding_window_view(readings.to_numpy(np.float32), SKAB_WINDOW, 0).swapaxes(1, 2)
        # A run needs a test part. This one takes no part in the fit or in the figures.
        frames = readings[:SKAB_ROWS], readings[-SKAB_WINDOW:]
        options: Figures = {"window": SKAB_WINDOW, "hop": 1, "time": "none", "copies": "apart"}
        later = np.ascontiguousarray(windows[-len(is_fault) :])
        for seed, drift in product(seeds, (None, 0)):
            run = train(frames, seed, folder, task="anomaly", drift=drift, **options)
            methods = scores_by_method(run, frames, later, USUAL_BYTES)
            has_peers = seed == seeds[0] and drift is None  # Each costs six fits for each log.
            for method, scores, threshold in islice(methods, None if has_peers else 1):
                key = f"{method}, drift 0" if drift == 0 else method, seed
                cells = np.bincount(2 * is_fault + (scores > threshold), minlength=4)
                counts[key] = counts.get(key, 0) + cells
    found: Figures = {}
    for (method, _), (quiet, false, missed, hit) in counts.items():
        own = {"f1": hit / (hit + (false + missed) / 2), "missed": missed / (missed + hit)}
        found.setdefault(method, []).append(own | {"false_alarms": false / (false + quiet)})
    return found


def unknown(data: Data, seeds: list[int], folder: Path, **settings: Any) -> Figures:
    """Train on the first five classes, and count how many of the other five are turned away."""
    known = (part.take(part.labels < 5) for part in (data.train, data.test))
    five = Data(*known, data.classes[:5], sample_rate=data.sample_rate)  # type: ignore[call-arg, arg-type]
    is_new, found = data.test.labels >= 5, list[Figures]()
    draws, like = np.random.default_rng(0), data.test.inputs[:200]
    ends = int(like.min()), int(like.max())
    noise = draws.integers(*ends, like.shape).astype(like.dtype)
    constants = np.linspace(*ends, len(like)).astype(like.dtype)
    blank = np.broadcast_to(constants.reshape(-1, *[1] * (like.ndim - 1)), like.shape).copy()
    for seed in seeds:
        run = train(five, seed, folder, unknown="5%", budget="16KiB", **settings)
        model = engine.load(path := run.export(folder / "m.safetensors"), threads=1)
        held = five.train.inputs[StoredRun(run).split(five).validation]
        least = -threshold_for(-model.probabilities(held).max(axis=1), 0.05, -1e-4)
        parts = {"known": data.test.inputs[~is_new], "unseen": data.test.inputs[is_new]}
        own: Figures = {"accuracy": (run.result or {})["accuracy"], "bytes": path.stat().st_size}
        for name, inputs in (parts | {"noise": noise, "constant": blank}).items():
            answers: Any = model.uncertainty(inputs)
            own.setdefault("boldsam", {})[name] = answers.unknown.mean()
            own.setdefault("softmax", {})[name] = np.mean(answers.probabilities.max(1) < least)
        found.append(own | {key: run.recipe[key] for key in ("model", "stages", "epochs")})
    return {"runs": found}


def digits(seeds: list[int], folder: Path) -> Figures:
    return unknown(load(DATA / "spoken-digits"), seeds, folder)


def cifar10(seeds: list[int], folder: Path) -> Figures:
    return unknown(load(DATA / "cifar10"), seeds, folder, epochs=4)


def main() -> None:
    parts = {own.__name__: own for own in (development, fan, skab, adbench, digits, cifar10)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        found = parts[options.part](options.seeds, Path(folder))
    cpu = describe_environment(torch.device("cpu"))["cpu"]
    found = {"command": shlex.join(["python", *sys.argv]), "cpu": cpu} | found
    found = json.loads(json.dumps(found), parse_float=lambda text: round(float(text), 5))
    stored = json.loads(OUT.read_text()) if OUT.exists() else {}
    OUT.write_text(json.dumps(stored | {options.part: found}, indent=1) + "\n")
    print(json.dumps(found))


if __name__ == "__main__":
    main()
