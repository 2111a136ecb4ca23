"""The docs' tables, against the files that they come from.

Each function below yields a page's figures in reading order, so a new table must be added here.
"""

import math
import re
import tomllib
from itertools import chain, islice
from statistics import fmean, stdev

import pytest
from anomaly_figures import anomalies
from deployment_figures import (
    faults,
    hardening_gains,
    headlines,
    inference_speed,
    inputs,
    lines,
    microcontrollers,
    named,
    probes,
    read,
    wake_words,
)
from support import ROOT

from boldsam.engine.describing import describe, multiply_adds
from boldsam.engine.format.file import read as read_graph

SCORES = ("accuracy", "nll", "ece")
POSTERIORS = ("sgvb", "sgvb-lrt", "sgvb-geometry", "sgld", "swag", "swag-diag", "mc-dropout")
POSTERIORS += ("ensemble", "bernoulli")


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


def certificates():
    seeds = [line["claims"][::-1] for line in named("results/probes", "certified, fault rate 5%")]
    for table in (seeds, [run["certificate"]["claims"] for run in runs("certificates")]):
        for claim in chain.from_iterable(zip(*table, strict=True)):
            yield math.ceil(10_000 * claim["bound"]) / 100  # A bound is rounded up.
            yield 100 * claim["test_error"]


def training_speed():
    timed, epochs = (read(f"benchmarks/training{kind}-emeraldrapids") for kind in ("", "-epochs"))
    step = timed["step"]["ratios"]
    yield from (step[f"rounded bold / {peer}"] for peer in ("brevitas", "plain ste", "float"))
    yield step["rounded bold-sam / brevitas"]
    yield from (step[f"bold / {peer}"] for peer in ("brevitas", "our ste"))
    yield from (step[f"{method} / bold"] for method in ("bold-sam", "bold-sam previous"))
    yield from timed["selection"]["ratios"].values()
    yield from islice(timed["saved_for_backward"]["ratios"].values(), 2)
    for part in ("rounding_by_model", "rounding_by_target"):
        yield from timed[part]["ratios"].values()
    seeds = runs("cifar10", method="bold-sam") + runs("rounded-gradients")
    for found in (seeds[:3], seeds[3:]):
        for part in ("validation", "test"):
            yield from scores([{"test": run[part]} for run in found], ["accuracy"])
    for name in ("resnet-tiny", "resnet18", "float resnet-tiny", "demo"):
        yield epochs["ratios"][f"{name}, one thread / {name}"]
        yield epochs["ratios"][f"{name}, busy / {name}, one thread"]
    yield from read("benchmarks/training-avx2-znver5")["ratios"].values()
    for kind in ("as in the command", "with glibc's defaults"):
        yield from timed[f"step_by_batch_size, {kind}"]["ms an example"].values()


def in_budget(path, *words):
    (found,) = (
        line["test"]
        for line in lines(path)
        if "test" in line and all(word in line["command"] for word in words)
    )
    return 100 * found


def ours(name):
    return 100 * record_of(name)["test"]


def against_int8(data, size):
    peer = in_budget("benchmarks/int8-peer", data, f"--budget {size * 1024} ")
    return ours(f"{data}-{size}"), peer


MLPERF = 86.97


IN_TEN_MINUTES = {16: "cifar10-16k", 32: "separable-32", 96: "separable-96"}
COMMITTED = {"cifar10-16k": "16k-long", "cifar10-32k": "32k-long"}
COMMITTED |= {"cifar10-fast": "fast-long", "cifar10": "cifar10-best"}
IN_INTEGERS = COMMITTED | {f"ten-minutes-{size}k": IN_TEN_MINUTES[size] for size in (16, 32)}
OTHER_DATA = {"fashion-mnist": "separable-fashion", "cifar100": "separable-cifar100"}
EXPOSURES = "half as bright", "1.5 times as bright"


def record_of(name):
    (found,) = (own for own in lines("results/budgets") if own["command"].endswith(f"runs/{name}"))
    for file, own in read("results/integers").items():
        found |= own | {"test": own["integer"]} if IN_INTEGERS[file] == name else {}
    return found


def rivals(size):
    """Return our record in so many KiB, the int8 peer's and the 4-bit peer's."""
    counts = {
        (own["network"], own["bits"]): own["instructions"]
        for own in read("benchmarks/cmsis-nn")["networks"]
    }
    peers = {}
    for own in lines("benchmarks/inverted-peer"):
        if "test" in own and own["budget"] == size * 1024 and "data/cifar10 " in own["command"]:
            bits = 4 if "--bits 4" in own["command"] else 8
            peers[bits] = own | {"instructions": counts[own["widths"], bits]}
    return record_of(IN_TEN_MINUTES[size]), peers[8], peers[4]


def budgets():
    for own in chain(*map(rivals, IN_TEN_MINUTES)):
        yield from (100 * own["test"], own["instructions"] / 1e6)
    for data, run in OTHER_DATA.items():
        peer = in_budget("benchmarks/inverted-peer", f"--data data/{data} ")
        yield from (ours(run), peer, ours(run) - peer)
    for name, run in COMMITTED.items():
        own, about = record_of(run), describe(ROOT / f"results/models/{name}.safetensors")
        binary, real = multiply_adds(read_graph(ROOT / f"results/models/{name}.safetensors"))
        yield from (100 * own[key] for key in ("test", "float", *EXPOSURES))
        yield 100 * binary / (binary + real)
        yield 100 * about["bytes_of"]["boolean_weights"] / about["bytes"]
    for data in ("cifar10", "fashion"):
        for own, peer in (against_int8(data, size) for size in (16, 32, 96)):
            yield from (own, peer, own - peer)
    for method in ("bold", "bold-sam", "ste"):
        yield from scores(runs("separable-methods", method=method), ["accuracy"])
    yield from map(ours, ("cifar10-32", "ste-32", "five-alone", "five-resnet18", "flowers"))
    for found in read("results/narrow-reals")["reals"].values():
        yield from (100 * found["accuracy"], found["nll"])


def scaling():
    yield from read("benchmarks/ranks")["ratios"].values()
    for times in read("benchmarks/splitting")["seconds"].values():
        yield from times.values()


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


def readme():
    yield from (100 * own["test"] for own in rivals(32))
    yield from (*map(ours, ("16k-long", "32k-long", "fast-long")), MLPERF)
    wake_word = list(wake_words())
    yield from (*wake_word[:2], *wake_word[6:8], wake_word[12])
    yield from headlines()


def cells_in(path):
    """Return the cells of a page's tables, but for each row's first and for tables of flags."""
    blocks = (ROOT / path).read_text("utf-8").split("\n\n")
    shown = [line for b in blocks if not b.startswith("| Flag |") for line in b.splitlines()]
    return [cell for line in shown if line.startswith("|") for cell in line.split("|")[2:]]


def assert_rounded(shown, measured):
    for text, value in zip(shown, measured, strict=True):
        last_digit = 10 ** -len(text.partition(".")[2])
        assert float(text.replace("−", "-")) == pytest.approx(value, abs=0.51 * last_digit)


def reports():
    for name in ("photos", "speech"):
        found = read(f"benchmarks/suspects-{name}")["runs"]
        for key, scale in ("found", 1), ("found_by_final_model", 1), ("share_of_epochs", 100):
            yield scale * fmean(run[key] for run in found)
    for run in read("benchmarks/pages")["runs"]:
        yield from (run["cpu_seconds"], run["bytes"] / 1e6)


PAGES = {
    "reports": reports,
    "accuracy": results,
    "budgets": budgets,
    "posteriors": posterior_results,
    "flatness": flatness,
    "choosing-k": choosing_k,
    "certificates": certificates,
    "training-speed": training_speed,
    "inference-speed": inference_speed,
    "scaling": scaling,
    "robustness": robustness,
    "inputs": inputs,
    "anomalies": anomalies,
    "wake-words": wake_words,
    "probes": probes,
    "faults": faults,
    "microcontrollers": microcontrollers,
}


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_tables_hold_the_measured_figures(page):
    """A cell counts if it starts with a decimal, or with a whole number and its spread."""
    cells = cells_in(f"docs/results/{page}.md")
    measured = " ".join(cell for cell in cells if re.match(r" [+−]?\d+(\.\d| ±)", cell))
    assert_rounded(re.findall(r"−?\d+\.\d+|\d+(?= ±)|(?<=± )\d+", measured), PAGES[page]())


def test_the_gains_of_hardening_are_the_measured_ones():
    page = (ROOT / "docs/results/faults.md").read_text("utf-8")
    assert_rounded(re.findall(r"(\d+\.\d) (?:times|points)", page), hardening_gains())


@pytest.mark.parametrize(("name", "run"), COMMITTED.items())
def test_a_committed_model_is_the_one_that_was_measured(name, run):
    about, own = describe(ROOT / f"results/models/{name}.safetensors"), record_of(run)
    assert about["bytes"] == own["bytes"] and about["bytes_of"]["header"] <= 2000
    assert max(about["bytes"], about["flash_bytes"]) <= min(own["recipe"]["budget"], 96 * 1024)
    recipe = tomllib.loads((ROOT / f"results/models/{name}.toml").read_text("utf-8"))
    assert recipe == {"exposure": 0} | own["recipe"] | {"data": "cifar10", "arithmetic": "integer"}
    assert about["arithmetic"] == "integer"


def test_the_readmes_headlines_are_the_measured_figures():
    assert_rounded(re.findall(r"\d+\.\d+", " ".join(cells_in("README.md"))), readme())
