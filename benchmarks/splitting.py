"""The time to split some data, and ten times as much, for each way of finding near copies."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from timing import report

from boldsam import Recipe
from boldsam.data import Data, Examples
from boldsam.splits.aside import set_test_aside
from boldsam.splits.division import divided

_ROUNDS = 3


def photos(count: int, draw: np.random.Generator) -> Examples:
    """Make pictures of noise that are each there twice, the second time slightly changed."""
    originals = draw.integers(250, size=(count // 2, 32, 32, 3), dtype=np.uint8)
    copies = originals + draw.integers(6, size=originals.shape, dtype=np.uint8)
    return Examples(np.concatenate([originals, copies]), np.arange(count) % 10)


def windows(count: int, draw: np.random.Generator) -> Examples:
    """Cut one long recording into shuffled windows that overlap by half."""
    signal, starts = draw.normal(size=(32 * count + 32, 3)), 32 * draw.permutation(count)
    return Examples(signal[starts[:, None] + np.arange(64)], starts * 4 // len(signal))


def rows(count: int, draw: np.random.Generator) -> Examples:
    """Make a table whose rows are each there twice, the second time rounded."""
    values = draw.normal(size=(count // 2, 12))
    return Examples(np.concatenate([values, values.round(2)]), np.arange(count) % 2)


def seconds_to_split(examples: Examples) -> float:
    started, priority = time.process_time(), np.random.default_rng(0).random(len(examples))
    is_test, is_unused, _ = set_test_aside(examples, priority, "together")
    train, test = examples.take(~(is_test | is_unused)), examples.take(is_test)
    divided(Data(train, test, list("0123456789")), Recipe())
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=5000)
    parser.add_argument("--out", type=Path)
    options, found = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    for make in (photos, windows, rows):
        sets = [make(n * options.examples, np.random.default_rng(0)) for n in (1, 10)]
        small, large = (min(seconds_to_split(own) for _ in range(_ROUNDS)) for own in sets)
        found[make.__name__] = {"small": small, "large": large, "ratio": large / small}
    report({"examples": options.examples, "seconds": found}, options.out)


if __name__ == "__main__":
    main()
