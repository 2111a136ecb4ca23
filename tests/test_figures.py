"""The docs' tables, against the files that they come from.

Each function below yields a page's figures in reading order, so a new table must be added here.
"""

import json
import math
import re
from itertools import islice
from statistics import fmean, stdev

import pytest
from support import ROOT

SCORES = ("accuracy", "nll", "ece")
MODELS = ("resnet18", "resnet20", "resnet-tiny", "vgg-small", "vgg16", "vit", "mlp")
POSTERIORS = ("sgvb", "sgvb-lrt", "sgvb-geometry", "sgld", "swag", "swag-diag", "mc-dropout")
POSTERIORS += ("ensemble", "bernoulli")


def read(path):
    return json.loads((ROOT / f"{path}.json").read_text("utf-8"))


def runs(name, **recipe):
    return [run for run in read(f"results/{name}") if recipe.items() <= run["recipe"].items()]


def scores(found, keys=SCORES, with_spread=("accuracy",)):
    for key in keys:
        values = [run["test"][key] for run in found]
        values = [v["value"] if key == "sharpness" else v for v in values]
        scale = 100 if key == "accuracy" else 1
        yield scale * fmean(values)
        if key in with_spread and len(values) > 1:
            yield scale * stdev(values)


def accuracy(found):
    return next(scores(found))


def results():
    for method in ("bold", "bold-sam", "bop", "ste", "ste-sam", "fp", "fp-sam"):
        found = runs("fashion-mnist", method=method)
        yield from scores([run for run in found if "--k" not in run["command"]])
    for name in ("label-noise", "cifar10"):
        for method in ("bold", "bold-sam", "ste", "ste-sam"):
            yield from scores(runs(name, method=method))
    for run in runs("distillation"):
        yield from scores([run])
    for run in runs("pretrained"):
        yield from scores([run], SCORES[:2])
    for model in ("mlp", "resnet-tiny", "resnet20", "resnet18", "vgg-small", "vgg16", "vit"):
        for epochs in (3, 2) if model == "resnet18" else (3,):
            for freeze in (True, False):
                yield accuracy(runs("frozen-bits", model=model, epochs=epochs, freeze_bits=freeze))
    for table in ("breast cancer", "wine"):
        yield from (100 * v for v in read("results/tables")[table]["mean accuracy"].values())


def posterior_results():
    keys = (*SCORES, "sharpness")
    for model, names in [("mlp", POSTERIORS), ("resnet-tiny", ("swag", "bernoulli"))]:
        for name in names:
            found = runs("posteriors", model=model, posterior=name)
            for is_flat in (False, True):
                own = [run for run in found if run["recipe"]["method"].endswith("-sam") == is_flat]
                yield from scores(own, keys, keys) if own else ()
    timed = read("benchmarks/posteriors")
    for name in POSTERIORS:
        yield from (steps[name]["ratios"]["flat / plain"] for steps in timed["step"].values())
    for draws in (4, 8):
        yield from (race["ratios"][f"torch float32 / {draws} draws"] for race in timed["resnet18"])


def flatness():
    curves = [read(f"results/sharpness/{name}")["runs"] for name in ("fashion-mnist", "cifar10")]
    for method in zip(*curves, strict=True):
        for run in method:
            yield from (p["sharpness"] for p in run["points"] if p["k"] in (30, 300, 1000))


def choosing_k():
    steered = [runs("choosing-k", k="auto", label_noise=noise) for noise in (0, 0.2)]
    fixed = runs("fashion-mnist", k=0.0001), runs("label-noise", k=1330)
    for found in steered:
        yield from scores(found, ["accuracy"])
    yield from (accuracy(best) - accuracy(own) for best, own in zip(fixed, steered, strict=True))
    for goal in (0.15, 0.2, 0.075, 0.1):
        for noise in (0, 0.2):
            (run,) = runs("tuning/auto-k", target_sharpness=goal, label_noise=noise)
            yield 100 * run["validation"]["accuracy"]


def certificates():
    for row in zip(*(run["certificate"]["claims"] for run in runs("certificates")), strict=True):
        for claim in row:
            yield math.ceil(10_000 * claim["bound"]) / 100  # A bound is rounded up.
            yield 100 * claim["test_error"]


def training_speed():
    timed = read("benchmarks/training-skylake-avx512")
    for part in ("step", "selection", "saved_for_backward"):
        yield from timed[part]["ratios"].values()
    for kind in ("as in the command", "with glibc's defaults"):
        yield from timed[f"step_by_batch_size, {kind}"]["ms an example"].values()


def speedups(model, kernel, peer):
    races = [race["ms"] for race in read("benchmarks/inference")[model]["races"]]
    return [min(ms for name, ms in race.items() if peer in name) / race[kernel] for race in races]


def inference_speed():
    timed = read("benchmarks/inference")
    for peer in ("float32", "int8"):
        for model in MODELS:
            for kernel in ("avx512", "avx2", "portable")[: 3 if model == "resnet18" else 2]:
                yield from speedups(model, kernel, peer)
    yield from (timed[model]["size"]["ratios"]["float32 / packed"] for model in MODELS)
    yield from read("benchmarks/inference-profile")["share of the peak"].values()


def scaling():
    yield from read("benchmarks/ranks")["ratios"].values()


def spreads(found, *keys):
    for key in keys:
        scale = 100 if key.endswith("error") else 1
        if found[key]:
            yield from (scale * found[key][part] for part in ("mean", "interval"))


def point(curve, at):
    return [point["mean"] for point in curve if point["at"] == at]


def robustness():
    main, *others = read("results/cpu/report")["groups"]
    for method in main["methods"]:
        yield from spreads(method, "error", "corrupted_error", "flips_to_halve")
        for rate in (0.1, 0.2):
            yield from (100 * (1 - value) for value in point(method["random_flips"], rate))
        yield from point(method["sharpness"], 1000)
    for gain in (gain for gain in main["gains"] if not gain["over"].startswith("BOLD-SAM")):
        yield from spreads(gain, "error", "corrupted_error", "flips_to_halve")
    curves = {method["name"]: method["severities"] for method in main["methods"]}
    for name in (name for name in curves if name.startswith("BOLD-SAM")):
        pairs = zip(curves["BOLD"], curves[name], strict=True)
        yield from (100 * (plain["mean"] - flat["mean"]) for plain, flat in pairs)
    for methods in zip(*(group["methods"] for group in others), strict=True):
        yield from (100 * m[key]["mean"] for m in methods for key in ("error", "corrupted_error"))
    for trial in main["methods"][0]["search"]:
        yield 100 * (1 - trial["validation"]["accuracy"])


def readme():
    yield from (accuracy(runs("label-noise", method=m)) for m in ("bold-sam", "bold", "ste-sam"))
    yield accuracy(runs("fashion-mnist", k=0.0001))
    yield from (accuracy(runs("fashion-mnist", method=method)) for method in ("bold", "ste-sam"))
    yield accuracy(runs("cifar10", method="bold-sam"))
    yield accuracy(runs("distillation")[1:2])
    methods = {m["name"]: m for m in read("results/cpu/report")["groups"][0]["methods"]}
    for name in ("BOLD-SAM, the defaults", "BOLD-SAM", "BOLD", "BOLD, twice the epochs", "STE"):
        yield 100 * methods[name]["corrupted_error"]["mean"]
    plain, flat = (methods[name]["flips_to_halve"] for name in ("BOLD", "BOLD-SAM, k = 0.5%"))
    yield flat["mean"] / plain["mean"]
    yield 100 * (methods["BOLD-SAM, k = 0.5%"]["error"]["mean"] - methods["BOLD"]["error"]["mean"])
    yield 100 * runs("certificates", method="bold-sam")[0]["certificate"]["claims"][0]["bound"]
    yield from islice(training_speed(), 2)
    for peer in ("float32", "int8"):
        ratios = speedups("resnet18", "avx512", peer)
        yield from (min(ratios), max(ratios))


def cells_in(path):
    """Of every table but those of flags, without each row's first."""
    blocks = (ROOT / path).read_text("utf-8").split("\n\n")
    lines = [line for b in blocks if not b.startswith("| Flag |") for line in b.splitlines()]
    return [cell for line in lines if line.startswith("|") for cell in line.split("|")[2:]]


def assert_rounded(shown, measured):
    for text, value in zip(shown, measured, strict=True):
        last_digit = 10 ** -len(text.partition(".")[2])
        assert float(text.replace("−", "-")) == pytest.approx(value, abs=0.51 * last_digit)


PAGES = {
    "accuracy": results,
    "posteriors": posterior_results,
    "flatness": flatness,
    "choosing-k": choosing_k,
    "certificates": certificates,
    "training-speed": training_speed,
    "inference-speed": inference_speed,
    "scaling": scaling,
    "robustness": robustness,
}


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_tables_hold_the_measured_figures(page):
    """A cell counts if it starts with a decimal, or with a whole number and its spread."""
    cells = cells_in(f"docs/results/{page}.md")
    measured = " ".join(cell for cell in cells if re.match(r" [+−]?\d+(\.\d| ±)", cell))
    assert_rounded(re.findall(r"−?\d+\.\d+|\d+(?= ±)|(?<=± )\d+", measured), PAGES[page]())


def test_the_readmes_headlines_are_the_measured_figures():
    assert_rounded(re.findall(r"\d+\.\d+", " ".join(cells_in("README.md"))), readme())
