"""Score a model that listens, or microWakeWord, on labelled recordings, and add lines to a file.

    python benchmarks/wake_word.py RUN clean.wav noisy.wav
    python benchmarks/wake_word.py microWakeWord:alexa clean.wav noisy.wav

Both are scored by the same code. The peer runs as pymicro-wakeword runs it, with its own smoothing.
Its model was trained on other data: synthetic speech, and far more background.
"""

import json
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from boldsam._core.cpu import cpu_name
from boldsam.engine.events.scoring import Heard, Track
from boldsam.inputs.sound.labels import labels_path, read_labels
from boldsam.inputs.sound.recordings import samples_of

RESULTS = Path(__file__).with_name("wake-word.jsonl")
RATE, PEER = 16_000, "microWakeWord:"
FEATURE_SECONDS, REST_SECONDS, MOST_SHOWN = 0.01, 0.5, 10


def peer(word: str, recording: Path) -> dict[str, Any]:
    from pymicro_wakeword import MicroWakeWord, MicroWakeWordFeatures, Model

    model, front_end = MicroWakeWord.from_builtin(Model(word)), MicroWakeWordFeatures()
    scores = [
        model.process_streaming_prob(features)
        for block in samples_of(recording, RATE)
        for features in front_end.process_streaming(block.tobytes())
    ]
    answered = np.arange(len(scores))[model.stride - 1 :: model.stride]
    times, margins = (answered + 3) * FEATURE_SECONDS, np.array(scores, "f")[answered, None]
    labels = read_labels(labels_path(recording), [word])
    track = Track(str(recording), 0, times[-1], times, margins, labels)
    rest = round(REST_SECONDS / FEATURE_SECONDS / model.stride)
    settings = {"threshold": model.probability_cutoff, "smoothing": 1, "rest": rest}
    size = Path(model.model_path.decode()).stat().st_size
    about = {"bytes": size, "version": version("pymicro-wakeword")}
    return about | Heard([track], [word], settings).scores()


def ours(folder: str, recording: Path) -> dict[str, Any]:
    import boldsam

    run = boldsam.Run(folder)
    about = {"recipe": run.recipe, "held_out": run.result}
    about["epoch_seconds"] = round(sum(epoch["cpu_seconds"] for epoch in run.history))
    with tempfile.TemporaryDirectory() as scratch:
        file = run.export(Path(scratch, "model.safetensors"))
        return about | {"bytes": file.stat().st_size} | boldsam.evaluate(file, recording, threads=1)


if __name__ == "__main__":
    model, *recordings = sys.argv[1:]
    for recording in map(Path, recordings):
        is_peer = model.startswith(PEER)
        found = (peer if is_peer else ours)(model.removeprefix(PEER), recording)
        found["curve"] = [p for p in found["curve"] if p["false_per_hour"] <= MOST_SHOWN]
        found["missed_at_one"] = min(
            p["missed"] for p in found["curve"] if p["false_per_hour"] <= 1
        )
        line = {"model": "microWakeWord" if is_peer else "ours", "recording": str(recording)}
        with RESULTS.open("a") as lines:
            print(json.dumps(line | {"cpu": cpu_name()} | found), file=lines)
        print(line, {key: found[key] for key in ("missed_at_one", "missed", "false_per_hour")})
