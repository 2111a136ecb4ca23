"""The figures that test_figures.py expects on inputs, probes, faults, the engine and the M4."""

import json
from itertools import product
from statistics import fmean, stdev

from support import ROOT

from boldsam.engine.describing import describe

KERNELS = {"znver3": "avx2", "emeraldrapids": "amx", "znver5": "avx512-popcount"}
KERNELS["znver5-avx2"] = "avx2"
HARDENED, UNHARDENED = "budget model, harden", "budget model, long bold"
CPUS = ("znver3", "emeraldrapids")
INTEGER_MODELS = ("resnet18", "cifar10-fast", "resnet-budget", "mlp")
FLOAT_MODELS = ("resnet18", "resnet-budget", "mlp", "resnet20", "vgg-small", "vgg16", "vit")


def read(path):
    return json.loads((ROOT / f"{path}.json").read_text("utf-8"))


def lines(path):
    return list(map(json.loads, (ROOT / f"{path}.jsonl").read_text("utf-8").splitlines()))


def named(path, name):
    found = [line for line in lines(path) if line["name"] == name and "test" in line]
    return sorted(found, key=lambda line: line.get("recipe", line).get("seed"))


def spread(values, scale=100):
    values = [scale * value for value in values]
    assert len(values) == 3
    return fmean(values), stdev(values)


def inputs():
    signals = ("spoken digits", "two speakers", "wake words", "wrist", "wrist, 4 s")
    for name in (*signals, "adult", "housing", "titanic", "penguins"):
        score, scale = ("r2", 1) if name == "housing" else ("accuracy", 100)
        yield from spread((own["packed"][score] for own in named("results/inputs", name)), scale)
        for peer in ("emlearn", "boosting") if name in ("adult", "housing") else ():
            found = named("benchmarks/tree-peers", f"{name}, {peer}")
            yield from spread((own["test"] for own in found), scale)
        yield from spread((own["test"] for own in named("benchmarks/input-peers", name)), scale)


def wake_words():
    for model in ("ours", "microWakeWord"):
        own = [line for line in lines("benchmarks/wake-word") if line["model"] == model]
        yield from (100 * line["missed_at_one"] for line in own)
        yield from (n for line in own for n in (100 * line["missed"], line["false_per_hour"]))
    for key, unit in [("instructions_per_second", 1e6), ("ram_bytes", 1e3), ("flash_bytes", 1e3)]:
        yield from (found[key] / unit for found in read("results/wake-word-devices").values())


def ran(name):
    return named("results/probes", name)


def clean(name):
    return spread(line["test"]["accuracy"] for line in ran(name))


def probes():
    for data in ("digits", "fashion", "cifar 5000", "cifar", "noise"):
        pair = f"{data}, default", f"{data}, bold"
        own, plain = (sum(line["seconds"] for line in ran(name)) for name in pair)
        yield from (*clean(pair[0]), *clean(pair[1]), own / plain)
    for name in ("mlp, probe", "mlp, bold, 15 epochs", "mlp, bold"):
        yield from (*clean(name), *spread(1 - line["corrupted_error"] for line in ran(name)))


def at_rate(curves, rate):
    return fmean(100 * p["accuracy"] for curve in curves for p in curve if p["rate"] == rate)


def curves_of(name, key="random"):
    return [line["faults"][key] for line in ran(name)]


def lost(name, rate):
    return at_rate(curves_of(name), 0) - at_rate(curves_of(name), rate)


def flips(name):
    return spread((line["attack"]["flips_to_halve"] for line in ran(name)), 1)


def whole_files():
    own = [curves_of(name, "random_with_reals") for name in ("32 KiB, fault rate 1%", "32 KiB")]
    return *own, curves_of("32 KiB"), [line["faults"] for line in lines("benchmarks/int8-faults")]


def faults():
    for curves in whole_files():
        yield from (at_rate(curves, rate) for rate in (0, 0.001, 0.003, 0.01, 0.03))
    for name in ("budget model, fault rate 10%", "budget model, bold"):
        yield from (*clean(name), *(lost(name, rate) for rate in (0.05, 0.1, 0.2)), *flips(name))
    for name in (HARDENED, f"{HARDENED}, mix 0.18", UNHARDENED, "tiny, harden", "tiny, bold"):
        first = spread((line["attack"]["attacks"][0] for line in ran(name)), 1)
        yield from (*clean(name), *flips(name), *first, lost(name, 0.1))


def microcontrollers():
    checks = read("results/devices")
    for own in checks.values():
        m4, others = own["cortex-m4"], ("cortex-m4 for size", "cortex-m0", "rv32")
        yield from (m4[key] / 1e6 for key in ("instructions", "most_instructions"))
        yield from (own[target]["instructions"] / 1e6 for target in others)
        yield from (m4[key] / 1e3 for key in ("ram_bytes", "data_bytes", "code_bytes"))
        assert all(own[target]["exact"] for target in ("host", "cortex-m4", *others))
    for peer in read("benchmarks/cmsis-nn")["networks"]:
        yield from (peer[key] / 1e6 for key in ("instructions", "default_instructions"))
        yield from (peer["on"][target]["instructions"] / 1e6 for target in ("cortex-m0", "rv32"))
    for part in parts_of_the_work():
        yield from part


def parts_of_the_work():
    """Yield the share of `cifar10-fast`'s instructions, and those for each operation, by part."""
    layers = read("results/devices")["cifar10-fast"]["cortex-m4"]["layers"]
    counts = {layer["name"]: layer["instructions"] for layer in layers}
    about = describe(ROOT / "results/models/cifar10-fast.safetensors")
    sizes = {own["name"]: own for own in about["layers"]}
    binary = [name for name in counts if sizes[name]["bits"]]
    others = [name for name in counts if name not in (*binary, "stem.0")]
    for names, key in [
        (binary, "binary_operations"),
        (["stem.0"], "real_operations"),
        (others, "real_operations"),
    ]:
        total = sum(counts[name] for name in names)
        yield 100 * total / sum(counts.values()), total / sum(sizes[n][key] for n in names)


def races(cpu, model):
    return [race["ms"] for race in read(f"benchmarks/inference-{cpu}")[model]["races"]]


def speedups(cpu, model, peer="int8"):
    own = KERNELS[cpu]
    return [min(ms[name] for name in ms if peer in name) / ms[own] for ms in races(cpu, model)]


def lead_over(ours, theirs):
    """Yield how many times as fast our model is, by CPU and batch size, in the fastest runtimes."""
    for cpu, batch in product(("znver5-avx2", "znver5"), (1, 64)):
        times = read(f"benchmarks/equal-accuracy-{cpu}")[f"ms at batch {batch}"]
        own, peer = (min(times[key] for key in times if name in key) for name in (ours, theirs))
        yield peer / own


def shares_of_peaks():
    profile = read("benchmarks/inference-profile-znver5-avx2")
    for model, kinds in [("resnet18", "binary real"), ("cifar10-fast", "levels depthwise real")]:
        for kind, share in product(kinds.split(), ("time", "the peak")):
            yield profile[model][f"share of {share}"][kind]


def inference_speed():
    for cpu, model in product(("znver5-avx2", "znver5"), INTEGER_MODELS):
        yield from (*speedups(cpu, model), *speedups(cpu, model, "float32"))
        yield 1000 * races(cpu, model)[0][KERNELS[cpu]]
    for model, cpu in product(FLOAT_MODELS, CPUS):
        alone, _, *batches = speedups(cpu, model)
        yield from (alone, *batches)
    yield from lead_over("cifar10-16k", "inverted 32k")
    yield from lead_over("cifar10-32k", "quant:")
    for peer in ("quant:", "large_int8:"):
        yield from lead_over("cifar10-fast", peer)
    timed = read("benchmarks/inference-znver5")
    yield from (timed[model]["size"]["ratios"]["float32 / packed"] for model in INTEGER_MODELS)
    yield from shares_of_peaks()
    for kernel in ("neon", "portable"):
        yield from read("benchmarks/arm-loops")["multiply-adds a cycle"][
            f"{kernel} BinaryConvolution"
        ].values()


def headlines():
    """Yield the figures of the README's table, from its second row on."""
    yield from list(inputs())[:4:2]
    fast = read("results/devices")["cifar10-fast"]
    yield from (fast[target]["instructions"] / 1e6 for target in ("cortex-m4", "cortex-m0"))
    yield from lead_over("cifar10-fast", "quant:")
    yield from (clean("noise, default")[0], clean("noise, bold")[0])
    protected, _, _, peer = whole_files()
    yield from (at_rate(curves, rate) for curves in (protected, peer) for rate in (0.01, 0))


def hardening_gains():
    for hardened, plain in ((HARDENED, UNHARDENED), ("tiny, harden", "tiny, bold")):
        yield from (flips(hardened)[0] / flips(plain)[0], clean(plain)[0] - clean(hardened)[0])
