"""Scoring a model that listens for words, on labelled recordings or on its held-out data."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from boldsam._core.progress import counted
from boldsam._core.spelling import listed_sources
from boldsam.data import Examples
from boldsam.engine.events.answers import Answers
from boldsam.engine.events.held_out import TEST_DEPTHS, held_out_tracks
from boldsam.engine.events.scoring import Heard, track_of
from boldsam.engine.events.trigger import lead_of, settings_of
from boldsam.engine.format.graph import Graph
from boldsam.errors import InputError
from boldsam.inputs.sound.background import read_background
from boldsam.inputs.sound.labels import labels_path, read_labels, require_within
from boldsam.inputs.sound.recordings import SOUND_FILES, samples_of


def recordings_in(source: Any) -> list[Path]:
    """List the long recordings that a source names: files of sound, or folders with their labels.

    The list is empty for any other data, such as folders of clips.
    """
    found = []
    for one in listed_sources(source) if source is not None else ():
        if not isinstance(one, str | os.PathLike):
            return []
        if (path := Path(one).expanduser()).is_dir():
            files = sorted(file for file in path.glob("[!.]*") if SOUND_FILES.matches(file))
            if not any(labels_path(file).exists() for file in files):
                return []
            found += files
        elif SOUND_FILES.matches(path):
            found.append(path)
        else:
            return []
    return found


def heard_in(graph: Graph, recordings: Sequence[Path], threads: int = 1) -> Heard:
    """Run a model along recordings that have their labels beside them."""
    settings, classes, own = settings_of(graph), graph.classes or (), graph.preprocessing
    if absent := [path for path in recordings if not path.is_file()]:
        raise InputError(f"no data at {absent[0]}: check the path")
    labels = [read_labels(labels_path(path), classes[:-1]) for path in recordings]
    answers, rate, tracks = Answers(graph, threads=threads), own.rate, []  # type: ignore[union-attr]
    for path, words in zip(recordings, labels, strict=True):
        blocks = counted(samples_of(path, rate), f"Listening to {path.name}", "blocks")
        track = track_of(answers, blocks, rate, str(path), lead=lead_of(answers, rate))
        tracks.append(track._replace(labels=words))
        require_within(words, tracks[-1].seconds, labels_path(path))
    return Heard(tracks, classes, settings)


def held_out(
    graph: Graph, words: Examples, background: str, sha256: str, threads: int = 1
) -> Heard | None:
    """Run a model along its own test data, or warn and return None if the background is gone.

    The background's digest must start with `sha256`. After a change, its test part could hold what
    the model was trained on.
    """
    own: Any = graph.preprocessing
    try:
        parts = read_background(Path(background).expanduser(), own.rate, own.samples)
        if not parts.sha256.startswith(sha256):
            raise InputError(f"the background at {background} has changed")
    except InputError as error:
        warnings.warn(f"no stream was scored, only the clips: {error}", stacklevel=2)
        return None
    tracks = held_out_tracks(Answers(graph, threads=threads), words, parts.test, TEST_DEPTHS)
    return Heard(tracks, graph.classes or (), settings_of(graph))
