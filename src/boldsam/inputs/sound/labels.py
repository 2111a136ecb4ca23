"""Reading the labels of a long recording, as Audacity saves them."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.sources.cells import tidy

# Audacity writes a decimal comma in some languages, and lets a label start before 0.
_TIME = r"(-?\d+(?:[.,]\d*)?|[.,]\d+)"
_LABEL = re.compile(rf"{_TIME}\s+{_TIME}(?:\s+(.*))?")
_FREQUENCIES = "\\"  # Starts the line that gives the pitches of the label above it.
_SLACK = 1  # The seconds by which a label may start after the end of its recording.


class Label(NamedTuple):
    start: float
    end: float
    word: int


def labels_path(recording: Path) -> Path:
    return recording.with_suffix(".txt")


def read_labels(path: Path, words: Sequence[str]) -> list[Label]:
    """Read the labels that name one of the words. With one word, a label needs no name."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except FileNotFoundError:
        raise InputError(
            f"there are no labels at {path}: export them from Audacity, or leave an empty file "
            "there if the recording holds none of the words"
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8: save it so") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    numbers = {word.casefold(): at for at, word in enumerate(words)}
    numbers |= {word: at for at, word in enumerate(words)} | ({"": 0} if len(words) == 1 else {})
    found, others = dict[Label, None](), dict[str, None]()
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith(_FREQUENCIES):
            continue
        match = _LABEL.fullmatch(line)
        times = [float(time.replace(",", ".")) for time in match.groups()[:2]] if match else []
        if not match or times[0] > times[1]:
            raise InputError(
                f"{path}, line {number}: a label is a start and a later end in seconds, and then a "
                f"name, with tabs between them, not {line!r:.60}"
            )
        if not (name := tidy(match[3] or "")) and len(words) > 1:
            raise InputError(
                f"{path}, line {number}: the label has no name, and the model listens for "
                f"{listed(words)}: name it, or remove it"
            )
        if (word := numbers.get(name, numbers.get(name.casefold()))) is None:
            others[repr(name)] = None
        else:
            found[Label(max(0.0, times[0]), max(0.0, times[1]), word)] = None
    if others:
        problem = f"{path} has labels named {listed([*others])}, and the model listens for "
        if not found:
            raise InputError(f"{problem}{listed(words)}: rename them, or remove them")
        warnings.warn(f"{problem}{listed(words)}. They count as background", stacklevel=2)
    return list(found)


def require_within(labels: Sequence[Label], seconds: float, path: Path) -> None:
    if late := [label.start for label in labels if label.start > seconds + _SLACK]:
        raise InputError(
            f"{path} has a label at {late[0]:g} s, and its recording ends at {seconds:.1f} s: give "
            "the times in seconds, and the labels of that recording"
        )
