"""`boldsam train` on a CSV against logistic regression, on the same five folds.

python results/tables.py results/tables.json
"""

import csv
import json
import sys
import tempfile
import warnings
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import boldsam
from boldsam.store import describe_environment

TABLES = {"breast cancer": datasets.load_breast_cancer, "wine": datasets.load_wine}
SEEDS = (0, 1, 2)


def compare(table: Any, seed: int, folder: Path) -> dict[str, float]:
    x, y = table.data, table.target
    right = {"boldsam": 0, "logistic regression": 0}
    for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(x, y):
        for name, rows in [("train.csv", train), ("test.csv", test)]:
            with (folder / name).open("w", newline="") as file:
                body = np.column_stack([x, y])[rows].tolist()
                csv.writer(file).writerows([[*table.feature_names, "label"], *body])
        settings = {"out": folder / "run", "overwrite": True, "seed": seed, "threads": 1}
        settings["method"] = "bold-sam"
        result = boldsam.train(data=folder, quiet=True, **settings).result
        right["boldsam"] += round(result["accuracy"] * len(test))
        peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(x[train], y[train])
        right["logistic regression"] += int((peer.predict(x[test]) == y[test]).sum())
    return {name: count / len(y) for name, count in right.items()}


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "for 3 epochs")
    figures: dict[str, Any] = {"command": " ".join(["python", *sys.argv])}
    for name, read in TABLES.items():
        with tempfile.TemporaryDirectory() as folder:
            rounds = [compare(read(), seed, Path(folder)) for seed in SEEDS]
        mean = {key: fmean(own[key] for own in rounds) for key in rounds[0]}
        figures[name] = {"mean accuracy": mean, "by seed": rounds}
        print(name, mean, flush=True)
    figures["environment"] = describe_environment()
    Path(sys.argv[1]).write_text(json.dumps(figures, indent=2) + "\n")
