"""Small data of each kind and task, and reading the page of a report."""

import warnings
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import soundfile
from machine import vibration, write_log
from PIL import Image
from stream_cases import write_job
from support import chirp

import boldsam

NASTY = "<img src=x onerror=alert(1)>&'\"{{7*7}}"
QUICK = {"quiet": True, "threads": 1, "augment": "none"}


def photos(root):
    """Each class is one bright corner. Files named wrong-* lie in another class's folder."""
    draw, classes = np.random.default_rng(0), ["=cat", "dog", NASTY]
    for part, count in ("train", 40), ("test", 10):
        for label, name in enumerate(classes):
            (root / part / name).mkdir(parents=True)
            for at in range(count):
                shown = (label + 1) % 3 if at < (2 if label == 0 else label == 1) else label
                pixels = draw.integers(120, size=(8, 8), dtype=np.uint8)
                pixels[4 * (shown // 2) :, 4 * (shown % 2) :][:4, :4] += 130
                file = f"{'wrong' if shown != label else 'photo'}-{at}.png"
                Image.fromarray(pixels).save(root / part / name / file)
    return {"data": root, "epochs": 6, "width": 32, "batch_size": 16}


def clips(root):
    draw = np.random.default_rng(0)
    for name in ("down", "up"):
        (root / name).mkdir(parents=True)
        for take in range(20):
            sound = chirp(name == "up", pitch=0.7 + 0.02 * take) + draw.normal(0, 0.02, 2400)
            soundfile.write(root / name / f"{'abcde'[take % 5]}_{take}.wav", sound, 8000)
    return {"data": root, "model": "mlp", "width": 16, "epochs": 2, "group": "^(.)_"}


def log(root):
    draw, lines = np.random.default_rng(0), ["x,y,person,label"]
    for person in ("Ada", "Bo", "Cy", "Di", "Ed"):
        for label, pace in ("walk", 0.4), ("run", 1.3):
            wave = np.sin(pace * np.arange(64))[:, None] * [1, -0.5] + draw.normal(0, 0.3, (64, 2))
            lines += [f"{x:.3f},{y:.3f},{person},{label}" for x, y in wave]
    root.mkdir()
    (root / "log.csv").write_text("\n".join(lines))
    keys = {"window": 16, "group": "person", "model": "mlp", "width": 16, "epochs": 2}
    return {"data": root / "log.csv", **keys}


def houses(root):
    """The price in row 7 is ten times what it should be."""
    draw, lines = np.random.default_rng(0), ["area,town,price"]
    for row in range(2, 202):
        area, town = draw.uniform(30, 200), ["north", "<i>south</i>", "=east"][draw.integers(3)]
        lines.append(f"{area:.2f},{town},{(100 + area) * (10 if row == 7 else 1):.1f}")
    root.mkdir()
    (root / "houses.csv").write_text("\n".join(lines))
    return {"data": root / "houses.csv", "label": "price", "task": "regression", "epochs": 5}


def maps(root):
    draw, labels = np.random.default_rng(0), np.arange(60) % 2
    root.mkdir()
    np.savez(
        root / "maps.npz", x=draw.normal(labels[:, None, None, None], 4, (60, 2, 6, 6)), y=labels
    )
    return {"data": root / "maps.npz", "model": "mlp", "width": 8, "epochs": 1}


def shaft(root):
    """A loud rattle is always noticed, and a faint one hardly ever."""
    states = {"normal": (6000, 0), "loud": (400, 0.5), "faint": (400, 0.002)}
    for seed, (name, (rows, rattle)) in enumerate(states.items()):
        write_log(root / f"{name}.csv", vibration(rows, seed, rattle=rattle))
    return {
        "data": root,
        "task": "anomaly",
        "normal": "normal",
        "window": 40,
        "false_alarms": "5%",
        "budget": 4096,
    }


def stream(root):
    job = write_job(root)
    sizes = {"window": 0.6, "batch_size": 32, "stages": "16x1,16x1", "epochs": 2}
    return {"data": job / "clips", "background": job / "background", "false_alarms": 30, **sizes}


def trained_on(write, folder):
    with warnings.catch_warnings(action="ignore"):  # Of how little data these are.
        return boldsam.train(out=folder / "run", **QUICK | write(folder / "data"))


class Page(HTMLParser):
    """A page's tags and its text, with one space between any two pieces."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.pieces, self.html = [], [], Path(path).read_text("utf-8")
        self.feed(self.html)
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.cdata_elem not in ("style", "script"):
            self.pieces.append(text)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]

    @property
    def sections(self):
        return [attributes["id"] for attributes in self.all("section")]
