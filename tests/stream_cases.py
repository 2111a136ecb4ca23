"""Small streams of sound, and models for them whose sums are exact."""

from dataclasses import replace
from functools import cache

import numpy as np
import soundfile
import torch
from integer_cases import untrained
from support import chirp

from boldsam.engine.events.answers import Answers
from boldsam.engine.events.trigger import margins_for, smoothed
from boldsam.export.saving import graph_of
from boldsam.inputs.series.scaling import WindowScaling
from boldsam.inputs.sound.causal_mel import CausalMel
from boldsam.models import create_model

RATE = 8000
SOUND = CausalMel.of(RATE, 7200)
SERIES = WindowScaling([0.0] * 3, [1.0] * 3, None, 7, None)


def causal_graph(own, shape, stages="16x1,32x2", name="causal", events=None):
    """Its real values are small multiples of 1/8, so that no order of adding changes a sign."""
    torch.manual_seed(0)
    model = create_model(name, 3, shape, stages=stages, time_axis=1).eval()
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
                layer.eps = 2.0**-30
                layer.weight.fill_(3 / 16 if type(layer).__name__ == "CountNorm" else 1 / 2)
                layer.bias.copy_(torch.randint(-2, 3, layer.bias.shape) / 8 + 1 / 64)
            elif type(layer).__name__ in ("WhitenedConv2d", "Conv2d"):
                layer.weight.copy_(torch.randint(-3, 4, layer.weight.shape) / 4)
    return replace(graph_of(model, shape, ("up", "down", "background"), own), events=events)


def babble(seconds, seed=0):
    """Hiss, with beeps of steady pitch now and then."""
    draws = np.random.default_rng(seed)
    sound = draws.normal(0, 0.003, round(seconds * RATE))
    for start in range(0, len(sound) - 2400, 4000):
        beep = np.sin(np.arange(2400) * draws.uniform(0.3, 2.5)) * np.hanning(2400)
        sound[start : start + 2400] += draws.uniform(0, 0.3) * beep
    return sound


def as_int16(sound):
    return np.rint(sound * 32767).astype(np.int16)


SAMPLES = as_int16(babble(12))


@cache
def whole_listener():
    """An integer model of two words, whose threshold is the very score of one of its answers."""
    windows = SAMPLES[: 12 * SOUND.samples].reshape(12, -1)
    graph = untrained("causal", {"stages": "16x1,32x2"}, SOUND, SOUND.shape, windows, 3)[1]
    scores = smoothed(margins_for(graph, Answers(graph).start()(SAMPLES)), 2)
    exact = scores[scores == scores.astype("f")]
    threshold = float(np.quantile(exact, 0.8, method="nearest"))
    return replace(graph, events={"threshold": threshold, "smoothing": 2, "rest": 1})


def write_job(root):
    """Write clips of two whistles, background, and a labelled stream with three of each."""
    draws = np.random.default_rng(0)
    for name in ("down", "up"):
        (root / "clips" / name).mkdir(parents=True)
        for take in range(15):
            word = chirp(name == "up", seconds=0.25 + take / 150, pitch=draws.uniform(0.8, 1.2))
            clip = np.pad(word, draws.integers(800, 6000, 2))
            clip += draws.normal(0, 0.002, len(clip))
            soundfile.write(root / "clips" / name / f"{take}.wav", clip, RATE)
    (root / "background").mkdir()
    soundfile.write(root / "background" / "room.wav", babble(60), RATE)
    stream, labels = babble(24, 1), ""
    for at, name in enumerate(["up", "down"] * 3):
        start = (2 + 4 * at) * RATE
        stream[start : start + 2400] = chirp(name == "up") + draws.normal(0, 0.003, 2400)
        labels += f"{start / RATE:.6f}\t{start / RATE + 0.3:.6f}\t{name}\n"
    soundfile.write(root / "long.wav", stream, RATE)
    (root / "long.txt").write_text(labels)
    return root
