"""Summarise the cells' results as the report's JSON: means, intervals and paired gains."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy.special import stdtrit

from boldsam.errors import InputError
from boldsam.grids._cells import Entry, Store, differing_key
from boldsam.grids._grid import Grid, Group
from boldsam.grids._records import Result
from boldsam.migrations.formats import version_of

Spread = dict[str, Any]

_FIGURES: dict[str, Callable[[Result], float | None]] = {
    "error": lambda r: 1 - r.scores.accuracy,
    "corrupted_error": lambda r: r.corruptions.mean_error if r.corruptions else None,
    "nll": lambda r: r.scores.nll,
    "ece": lambda r: r.scores.ece,
    "flips_to_halve": lambda r: r.bit_flips.flips_to_halve if r.bit_flips else None,
    "seconds": lambda r: r.seconds,
}


def spread(values: Sequence[float | None]) -> Spread | None:
    """Return the values' mean, standard deviation and half the width of a 95% interval.

    The interval is Student's, for the mean. The result is None if any value is missing, since a
    mean of only the attacks that succeeded would flatter the attack.
    """
    known = [value for value in values if value is not None]
    if not known or len(known) < len(values):
        return None
    std = stdev(known) if len(known) > 1 else None
    half = std and float(stdtrit(len(known) - 1, 0.975)) * std / math.sqrt(len(known))
    return {"mean": fmean(known), "std": std, "interval": half, "values": known}


def summarise(grid: Grid, entries: list[Entry], store: Store) -> dict[str, Any]:
    cells = {c.name: c for entry in entries for c in store.cells(entry)}
    waiting = sum(len(entry.group.seeds) for entry in entries if not store.finals(entry))
    results = store.results(cells.values())
    return {
        "format": version_of("comparison"),
        "title": grid.title,
        "cells": len(cells) + waiting,
        "finished": len(results),
        "failed": [
            {"cell": str(cell), "error": error}
            for cell in cells.values()
            if (error := store.failure(cell))
        ],
        "machines": _distinct(_machine(result.environment) for result in results),
        "groups": [
            _group(group, [entry for entry in entries if entry.group is group], store)
            for group in grid.groups
        ],
    }


def _machine(environment: dict[str, Any]) -> str:
    """Name a run's GPU, or else its CPU and that CPU's family, which virtual machines blur."""
    return environment.get("gpu") or f"{environment['cpu']} ({environment['cpu_family']})"


def _distinct(values: Iterable[Any]) -> list[Any]:
    return sorted(set(values))


def _group(group: Group, entries: list[Entry], store: Store) -> dict[str, Any]:
    found = [store.results(store.finals(entry)) for entry in entries]
    results = [result for own in found for result in own]
    # Shards cannot check each other before they are merged.
    keys = [differing_key(own[0].recipe, result.recipe) for own in found for result in own]
    if len({result.data.sha256 for result in results}) > 1:
        keys.append("the data's content")
    if key := next(filter(None, keys), None):
        raise InputError(
            f"the cells of {group.data} and {group.model} differ in {key}, so they have no mean: "
            "run every shard with the same data and release of boldsam"
        )
    corrupted = [result.corruptions for result in results if result.corruptions]
    trials = store.results(cell for entry in entries for cell in entry.trials)
    return {
        "data": group.data,
        "model": group.model,
        "seeds": group.seeds,
        "train": _distinct(result.data.train for result in results),
        "test": _distinct(result.data.test for result in results),
        "corruption_sources": _distinct(found.source for found in corrupted),
        "corruption_examples": _distinct(found.examples for found in corrupted),
        "search_train": _distinct(result.data.train for result in trials),
        "search_validation": _distinct(result.data.validation for result in trials),
        "search_epochs": _distinct(result.recipe["epochs"] for result in trials),
        "methods": [_method(entry, own, store) for entry, own in zip(entries, found, strict=True)],
        "gains": _gains([entry.method.name for entry in entries], found),
    }


def _method(entry: Entry, results: list[Result], store: Store) -> dict[str, Any]:
    method, choice = entry.method, store.choice(entry)
    trials = zip(method.candidates, map(store.result, entry.trials), strict=True)
    errors = [[1 - r.scores.accuracy, *r.corruptions.by_severity] for r in results if r.corruptions]
    flips = [result.bit_flips for result in results if result.bit_flips]
    return {
        "name": method.name,
        "seeds": [result.recipe["seed"] for result in results],
        "epochs": results[0].recipe["epochs"] if results else None,
        "settings": method.settings | ({} if choice is None else method.candidates[choice]),
        **{name: spread(list(map(figure, results))) for name, figure in _FIGURES.items()},
        "severities": _curve([dict(enumerate(own)) for own in errors]),
        "random_flips": _curve([{p["rate"]: p["accuracy"] for p in f.random} for f in flips]),
        "chosen_flips": _curve([{p["flips"]: p["accuracy"] for p in f.chosen} for f in flips]),
        "sharpness": _curve([{p["k"]: p["value"] for p in r.sharpness or ()} for r in results]),
        "search": [
            {"settings": candidate, "chosen": at == choice, "validation": r and r.validation}
            for at, (candidate, r) in enumerate(trials)
            if method.searcher == method.name
        ],
    }


def _curve(curves: list[dict[Any, float]]) -> list[dict[str, Any]]:
    """Merge the seeds' curves into one, with the mean, least and most value at each point.

    Missing points are interpolated, and a curve that ends early keeps its last value.
    """
    places = _distinct(x for curve in curves for x in curve)
    rows = [np.interp(places, list(own), list(own.values())).tolist() for own in curves if own]
    return [
        {"at": x, "mean": fmean(values), "least": min(values), "most": max(values)}
        for x, values in zip(places, zip(*rows, strict=True), strict=True)
    ]


def _gains(names: list[str], found: list[list[Result]]) -> list[dict[str, Any]]:
    """Return how much the first method gains over each other one, paired by seed.

    A seed gives every method the same start, split and batches.
    """
    ours, gains = {result.recipe["seed"]: result for result in found[0]}, []
    for name, results in zip(names[1:], found[1:], strict=True):
        pairs = [(ours[seed], r) for r in results if (seed := r.recipe["seed"]) in ours]
        if pairs:
            keys = ("error", "corrupted_error", "flips_to_halve")
            spreads = {key: spread([_gain(key, *pair) for pair in pairs]) for key in keys}
            gains.append({"of": names[0], "over": name, **spreads})
    return gains


def _gain(key: str, first: Result, other: Result) -> float | None:
    ours, theirs = _FIGURES[key](first), _FIGURES[key](other)
    if ours is None or theirs is None:
        return None
    return ours / theirs if key == "flips_to_halve" else theirs - ours
