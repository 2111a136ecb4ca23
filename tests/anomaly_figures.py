"""The figures that test_figures.py expects on anomalies and unknown classes, in reading order."""

from statistics import fmean

from deployment_figures import read

METHODS = ("boldsam", "mahalanobis", "isolation forest", "int8 autoencoder")


def mean(runs, key):
    return fmean(run[key] for run in runs)


def anomalies():
    found = read("benchmarks/anomalies")
    for part, first in [("fan", "auroc"), ("skab", "f1")]:
        for runs in (own for own in found[part].values() if isinstance(own, list)):
            yield mean(runs, first)
            yield from (100 * mean(runs, key) for key in ("missed", "false_alarms"))
    tables = found["adbench"]["auroc"].values()
    yield from (fmean(table[method]) for table in tables for method in METHODS)
    yield from (fmean(fmean(table[method]) for table in tables) for method in METHODS)
    for part in ("digits", "cifar10"):
        for method in ("boldsam", "softmax"):
            runs = [run[method] for run in found[part]["runs"]]
            yield from (100 * mean(runs, key) for key in ("known", "unseen", "noise", "constant"))
