"""Trees in the bytes of our model of a table: emlearn's forests, and boosting in their layout.

    python benchmarks/tree_peers.py NAME "data='rows.csv', budget='16KiB'" --seeds 0 1 2

The second argument holds the keywords of our own run, whose split the trees get. The first seed's
validation rows choose the settings. Only nodes, roots and leaves count as bytes: the names, the
words and the tables that turn a row into int16 are free. Each seed adds two lines to --out.
"""

import argparse
import ast
import json
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path
from typing import Any

import emlearn
import numpy as np
from sklearn import ensemble
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import ParameterGrid

import boldsam
from boldsam.data import Data, Examples
from boldsam.data.from_recipe import loaded
from boldsam.splits.division import parts_of
from boldsam.store import describe_environment

NODE, ROOT, FLOAT = 8, 4, 4  # Bytes, in emlearn's `loadable` form.
SHARED_LEAVES = 512  # The bytes of all leaves of two classes, since emlearn stores equal ones once.
GRIDS = {
    "emlearn": {
        "kind": ["RandomForest", "ExtraTrees"],
        "n_estimators": [1, 3, 6, 12, 24],
        "max_features": [0.3, 0.6, 1.0],
    },
    "boosting": {"max_leaf_nodes": [4, 8, 16, 32], "learning_rate": [0.1, 0.2, 0.4, 0.6]},
}


def as_int16(data: Data, known: Examples, part: Examples) -> np.ndarray:
    """Spread each column's ranks over int16. A word ranks by its mean label, and a gap lowest."""
    columns = []
    both = np.asarray(known.inputs).T, np.asarray(part.inputs).T
    for name, seen, own in zip(data.columns, *both, strict=True):
        if words := (data.categories or {}).get(name):
            seen, own = (np.nan_to_num(codes, nan=len(words)).astype(int) for codes in (seen, own))
            sums = np.bincount(seen, known.labels - known.labels.mean(), len(words) + 1)
            means = sums / (np.bincount(seen, minlength=len(sums)) + 10)
            seen, own = means[seen], means[own]
        distinct = np.unique(seen[~np.isnan(seen)])
        ranks = np.interp(own, distinct, np.linspace(100, 32000, len(distinct)))
        columns.append(np.nan_to_num(ranks))
    return np.stack(columns, 1).astype(np.int16)


def fitted(peer: str, settings: dict[str, Any], recipe: boldsam.Recipe, x: Any, y: Any) -> Any:
    """Fit as many leaves, or for boosting as many trees, as the budget holds."""
    own, is_regression = settings | {"random_state": recipe.seed}, recipe.task == "regression"
    if peer == "boosting":
        leaves = own["max_leaf_nodes"]
        trees = recipe.budget // (ROOT + NODE * (leaves - 1) + FLOAT * leaves)
        own |= {"kind": "HistGradientBoosting", "max_iter": trees, "early_stopping": False}
    else:
        room = (recipe.budget - SHARED_LEAVES * (not is_regression)) // own["n_estimators"] - ROOT
        own["max_leaf_nodes"] = (room + NODE) // (NODE + FLOAT * is_regression)
        own |= {"min_samples_leaf": 3, "bootstrap": own["kind"] == "RandomForest"}
    kind = getattr(ensemble, own.pop("kind") + ("Regressor" if is_regression else "Classifier"))
    return kind(**own).fit(x, y)


def in_c(forest: Any, is_regression: bool, x: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the answers of emlearn's compiled C, and the bytes of its trees."""
    model = emlearn.convert(forest, method="loadable", leaf_bits=32 if is_regression else 8)
    nodes, roots, leaves = model.forest_
    size = NODE * len(nodes) + ROOT * len(roots) + len(leaves) * int(model.n_classes or FLOAT)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return np.ravel(model.predict(x)), size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("keywords")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("tree-peers.jsonl"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    call: Any = ast.parse(f"f({options.keywords})", mode="eval").body
    keywords = {one.arg: ast.literal_eval(one.value) for one in call.keywords}
    grids = {peer: list(ParameterGrid(grid)) for peer, grid in GRIDS.items()}
    for seed in options.seeds:
        recipe = boldsam.Recipe(**keywords, seed=seed)
        known, validation = parts_of(data := loaded(recipe.data, recipe), recipe)
        if len(data.classes) > 2:
            parser.error("the bytes are counted for two classes, or for regression")
        x, held, test = (as_int16(data, known, part) for part in (known, validation, data.test))
        is_regression = recipe.task == "regression"
        for peer, grid in grids.items():
            models = [fitted(peer, settings, recipe, x, known.labels) for settings in grid]
            scores = [model.score(held, validation.labels) for model in models]
            best = int(np.argmax(scores))
            grids[peer], found = [grid[best]], {"settings": grid[best], "validation": scores[best]}
            answers = models[best].predict(test)
            if peer == "emlearn":
                found["test_in_sklearn"] = models[best].score(test, data.test.labels)
                answers, found["bytes"] = in_c(models[best], is_regression, test)
            score = r2_score if is_regression else accuracy_score
            found["test"] = score(data.test.labels, answers)
            print(peer, seed, found, flush=True)
            line = {"name": f"{options.name}, {peer}", "keywords": options.keywords, "seed": seed}
            line |= found | {"emlearn": emlearn.__version__, "environment": describe_environment()}
            with options.out.open("a") as file:
                print(json.dumps(line), file=file)


if __name__ == "__main__":
    main()
