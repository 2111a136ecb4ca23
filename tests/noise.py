"""Noise with random labels, in layouts that tempt a split to leak. Each says where it came from."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from PIL import Image


def rng():
    return np.random.default_rng(0)


def coin(count):
    return rng().permutation(count) % 2


def resaved(pixels, side, quality):
    Image.fromarray(pixels).resize((side, side)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def photos(count=150, folder="photos", first=0):
    """Write each photo in four sizes, under names that do not give its copies away."""
    draw = np.random.default_rng(first)
    for at, label in enumerate(coin(count), first):
        pixels = draw.integers(256, size=(32, 32, 3), dtype=np.uint8)
        Path(folder, "ab"[label]).mkdir(parents=True, exist_ok=True)
        for side, quality in ((20, 90), (24, 60), (32, 40), (48, 75)):
            name = f"{draw.integers(10**9)}-{at}.jpg"
            resaved(pixels, side, quality).convert("RGB").save(Path(folder, "ab"[label], name))
    return folder


def clips(count=120):
    """Write each clip twice at other levels, and once more as a later stretch of its recording."""
    draw = rng()
    for at, label in enumerate(coin(count)):
        sound = np.convolve(draw.normal(size=2400), draw.normal(size=12), "same") / 40
        Path("clips", "ab"[label]).mkdir(parents=True, exist_ok=True)
        for copy, samples in enumerate([sound[:1600], sound[:1600] / 3, sound[400:2000]]):
            soundfile.write(f"clips/{'ab'[label]}/{at}-{copy}.wav", samples, 8000)
    return "clips"


def windows(channels=3, length=48, hop=4, takes=120, rows=80):
    """Return shuffled windows of [n, time, channels], their labels, and their first rows."""
    signal = rng().normal(size=(takes * rows, channels)).cumsum(axis=0).astype("f")
    starts = np.add.outer(rows * np.arange(takes), np.arange(0, rows - length + 1, hop)).ravel()
    starts = rng().permutation(starts)
    return signal[starts[:, None] + np.arange(length)], coin(takes)[starts // rows], starts


def standardised(x, axis=1):
    return (x - x.mean(axis, keepdims=True)) / x.std(axis, keepdims=True)


def log(runs=120, rows=30):
    """Return a drifting log with a clock, whose label is drawn anew every so many rows."""
    values = rng().normal(size=(runs * rows, 4)).cumsum(axis=0).round(3)
    frame = pd.DataFrame(values, columns=list("wxyz"))
    return frame.assign(timestamp=40 * np.arange(len(frame)), label=coin(runs).repeat(rows))


def table(count=250, columns=16):
    """Return rows that are each there four times, twice of them rounded, with a row counter."""
    rows = rng().normal(size=(count, columns))
    order = rng().permutation(4 * count)
    frame = pd.DataFrame(np.concatenate([rows, rows, rows.round(2), rows.round(1)])[order])
    return frame.add_prefix("c").assign(label=np.tile(coin(count), 4)[order], id=order % count)
