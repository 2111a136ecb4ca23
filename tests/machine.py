"""A made-up machine whose shaft hums, for the tests of anomalies and of the spectrum."""

from pathlib import Path

import numpy as np

RATE = 200


def vibration(rows, seed=0, speed=20.0, rattle=0.0):
    """Return [rows, 3] at 200 Hz. A rattle adds 70 Hz to y, and the last channel never moves."""
    draw, time = np.random.default_rng(seed), np.arange(rows) / RATE
    turns = 2 * np.pi * (speed * time + draw.random())
    x, y = np.sin(turns), 0.5 * np.cos(turns) + rattle * np.sin(2 * np.pi * 70 * time)
    noise = 0.05 * draw.normal(size=(2, rows))
    return np.stack([x + noise[0], 9.8 + y + noise[1], np.full(rows, 5.0)], 1)


def write_log(path, readings, labels=None, header="x,y,volts", has_clock=True):
    lines = [",".join(f"{value:.4f}" for value in row) for row in readings]
    if has_clock:
        lines = [f"{1000 * at // RATE},{line}" for at, line in enumerate(lines)]
        header = f"time_ms,{header}"
    if labels is not None:
        lines, header = [f"{a},{b}" for a, b in zip(lines, labels, strict=True)], f"{header},state"
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join([header] * bool(header) + lines) + "\n")
    return str(path)


def windows(count, seed=0, rows=40, **state):
    found = [vibration(rows, (seed, at), **state) for at in range(count)]
    return np.array(found, np.float32)
