"""What several test files need."""

import gzip
import os
import random
import re
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from boldsam import engine, evaluate, export, load
from boldsam.data import CORRUPTIONS
from boldsam.inputs.kinds import kind_of
from boldsam.nn import boolean_weights, latent_weights, plain_torch
from boldsam.recipe import Recipe
from boldsam.training import Callback

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
ROUNDING = 2e-6  # Beside a tensor's mean size. It is some 17 steps of float32.
TORCHRUN = (
    *("-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"),
    *("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"),
)


def signs(*shape):
    return torch.randint(2, shape) * 2.0 - 1


def assert_same(actual, expected):
    """Nested tensors and plain data, equal to the bit."""
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_same(actual[key], expected[key])
    elif isinstance(expected, list | tuple):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
    else:
        assert actual == expected


def assert_same_run(one, other):
    untimed = {"seconds": 0, "cpu_seconds": 0}
    assert_same(*(load(run).state_dict() for run in (one, other)))
    assert_same(*([epoch | untimed for epoch in run.history] for run in (one, other)))
    assert one.result == other.result


def slow(*values):
    """One case of a parametrised test, for `make test-slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)


class Interrupt(Callback):
    """Ctrl-C, as the nth epoch that it sees begins."""

    def __init__(self, nth=None):
        self.nth, self.seen = nth, 0

    def on_epoch_start(self, state):
        self.seen += 1
        if self.seen == self.nth:
            raise KeyboardInterrupt


class Guarded:
    """An output buffer between two fences, which a kernel must leave alone."""

    def __init__(self, shape, dtype=np.float32):
        self._all = np.full(int(np.prod(shape)) + 512, 12345, dtype)
        self.array = self._all[256:-256].reshape(shape)

    def checked(self):
        assert (self._all[:256] == 12345).all() and (self._all[-256:] == 12345).all()
        return self.array


def python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def on_two_ranks(script, *arguments):
    """Under the real torchrun, which picks a free port on the loopback interface."""
    return python(*TORCHRUN, script, *arguments, env=rank_environment())


def rank_environment():
    paths = os.pathsep.join(str(ROOT / folder) for folder in ("src", "tests"))
    return os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}


def scores(*arguments, **options):
    """What `evaluate` has in common with a run's result."""
    found = evaluate(*arguments, **options)
    return {key: value for key, value in found.items() if key not in ("recall", "confusion")}


def mutations(content, count=150):
    """Seeded, damaged copies of a file. With BOLDSAM_FUZZ_SECONDS, as many as that time allows."""
    draw, seconds = random.Random(0), float(os.getenv("BOLDSAM_FUZZ_SECONDS", "0"))
    end, made = time.monotonic() + seconds, 0
    while (made := made + 1) <= count or time.monotonic() < end:
        spoilt = content
        for _ in range(draw.choice((1, 1, 2, 5))):
            spoilt = _mutated(spoilt, draw)
        yield spoilt


_ODD_VALUES = (
    *b'0 -1 1e999 NaN 0.5 99999999999999999999 2147483648 null true [] {} "" "x" [[1]]'.split(),
    *(b"", b",", b";", b'"', b"\n", b"\r", b"\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff"),
)


def _mutated(content, draw):
    # Headers are short and come first, so half of the changes go there.
    start = draw.randint(0, draw.choice((len(content), min(len(content), 24))))
    end, kind = start + draw.choice((0, 1, 1, 4, 40)), draw.randrange(6)
    if kind < 2 and (values := list(re.finditer(rb'"[^"\n]*"|[\w.+-]+', content))):
        start, end = draw.choice(values).span()
        new = draw.choice(_ODD_VALUES) if kind else draw.choice(values)[0]
    else:
        repeated = content[start:end] * draw.choice((0, 2, 50))
        new = draw.choice((draw.randbytes(end - start), draw.choice(_ODD_VALUES), repeated))
    return content[:start] if kind == 5 else content[:start] + new + content[end:]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def random_images(count, *shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, *shape), dtype=np.uint8)


def write_idx(folder, train=40, test=10, suffix=".gz"):
    """Returns the arrays by file name."""
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {}
    for part, count in [("train", train), ("t10k", test)]:
        arrays[f"{part}-images-idx3-ubyte"] = random_images(count, 6, 5, seed=count)
        arrays[f"{part}-labels-idx1-ubyte"] = np.arange(count, dtype=np.uint8) % 10
    for name, array in arrays.items():
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        content = header + array.tobytes()
        (folder / f"{name}{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    return arrays


def write_image_folders(root, classes=("cat", "dog"), count=6):
    """Returns the images by (part, class)."""
    images = {}
    for part in ("train", "test"):
        for name in classes:
            (root / part / name).mkdir(parents=True)
            images[part, name] = random_images(count, 8, 8, 3, seed=len(images))
            for number, image in enumerate(images[part, name]):
                Image.fromarray(image).save(root / part / name / f"{number}.png")
    return images


def write_release(folder, images, labels):
    """CIFAR-10-C's layout: five severities end to end. Returns the images by corruption."""
    folder.mkdir(parents=True)
    np.save(folder / "labels.npy", np.tile(labels, 5).astype(np.uint8))
    stored = {}
    for number, name in enumerate([*CORRUPTIONS, "speckle_noise"]):
        stored[name] = np.concatenate([np.roll(images, s, 1) // (1 + number % 2) for s in range(5)])
        np.save(folder / f"{name}.npy", stored[name])
    return stored


def settled(model, *shape):
    """In eval mode, with every real parameter and running statistic moved off its start."""
    binary = {id(w) for w in (boolean_weights(model) | latent_weights(model)).values()}
    with torch.no_grad():
        for parameter in model.parameters():
            if id(parameter) not in binary:
                parameter += (
                    0.1 * parameter.abs().mean().clamp(min=0.3) * torch.randn_like(parameter)
                )
        for module in model.modules():
            if hasattr(module, "running_mean"):
                module.momentum = 1.0
        model.train()(torch.randn(16, *shape))
    return model.eval()


def packed(model, example, kernel=None, **labels):
    return engine.load(export.save(model, "model.safetensors", example, **labels), kernel=kernel)


class _Margins(TorchFunctionMode):
    """Watches each `x >= 0`, which is how plain torch takes a sign."""

    def __init__(self, count):
        super().__init__()
        self.clear = torch.ones(count, dtype=torch.bool)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        x = args[0] if args else None
        is_sign = func.__name__ in ("ge", "__ge__") and not isinstance(x, torch.nn.Parameter)
        if is_sign and x.frac().any():  # Whole counts are exact, even at 0.
            sizes = x.abs().reshape(len(self.clear), -1)
            self.clear &= (sizes > ROUNDING * sizes.mean()).all(1)
        return func(*args, **(kwargs or {}))


def clear_of_thresholds(model, x):
    """Which examples bring no value within rounding of a sign's threshold.

    In the others, another order of adding may rightly tip a sign, and so change the whole output.
    """
    with torch.no_grad(), plain_torch(), _Margins(len(x)) as margins:
        model(x)
    assert margins.clear.sum() >= max(8, len(x) / 4), f"only {margins.clear.sum()} examples remain"
    return margins.clear.numpy()


def assert_close(actual, expected):
    """Every value, up to float32's rounding, of outputs that differ among examples."""
    assert actual.shape == expected.shape and expected.std(axis=0).max() > 1e-3
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4 * np.abs(expected).mean())


def assert_computes(outputs, model, x):
    """`outputs` are the model's for every example that is clear of its signs' thresholds."""
    clear, expected = clear_of_thresholds(model, x), model(x).detach().numpy()
    assert outputs.shape == expected.shape
    assert_close(outputs[clear], expected[clear])


def chirp(rises, rate=8000, seconds=0.3, pitch=1.0):
    """A whistle that rises or falls, from −1 to 1."""
    time = np.arange(round(rate * seconds)) / rate
    hertz = pitch * (500 + 2000 * (time if rises else seconds - time) / seconds)
    return 0.5 * np.sin(2 * np.pi * hertz.cumsum() / rate) * np.hanning(len(time))


def write_sound_folders(root, count=12):
    """Each of four speakers has a pitch of their own."""
    for name in ("down", "up"):
        (root / name).mkdir(parents=True)
        for take in range(count):
            sound = chirp(name == "up", pitch=0.8 + 0.1 * (take % 4) + 0.002 * take)
            soundfile.write(root / name / f"{'abcd'[take % 4]}_{take}.wav", sound, 8000)
    return root


def full_recipe(given, data):
    from boldsam.runs.plan import plan_for

    return plan_for(given, data).recipe


def preprocessing_of(data, **keys):
    recipe = Recipe(**keys)
    return kind_of(data, recipe).fit(data, data.train, recipe, {})
