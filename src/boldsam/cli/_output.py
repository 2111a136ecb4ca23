"""How the commands print scores, tables and errors."""

import json
import os
import sys
from typing import Any

from boldsam._core.text import printable


def launched_rank() -> int:
    """Return this process's number among those that torchrun started, or 0 without torchrun."""
    return int(os.getenv("RANK", 0)) if "MASTER_ADDR" in os.environ else 0


def say(kind: str, message: object) -> None:
    """Print an error or a warning on stderr, as one line."""
    kind += f" on rank {launched_rank()}" * bool(launched_rank())
    print(f"{kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, allow_nan=False))


def print_table(titles: list[str], rows: list[list[str]]) -> None:
    """Print rows under their titles, with every column but the last aligned to the right."""
    lines = [titles, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for *cells, last in lines:
        print("  ".join([*map(str.rjust, cells, widths), last]).rstrip())


def _stream_line(score: dict[str, Any]) -> str:
    words, hours, missed = score["words"], score["hours"], score["missed"]
    alarms = score["false_per_hour"]
    misses = (
        f"missed {missed:.1%} ({round(missed * words):,} of {words:,} words)"
        if words
        else "no words"
    )
    return (
        f"{misses}, {alarms:.2f} false alarms an hour ({round(alarms * hours):,} in {hours:.2f} "
        f"hours), at the threshold {score['threshold']:g}"
    )


def score_line(score: dict[str, Any]) -> str:
    from boldsam.tasks import task_of_scores

    if "false_per_hour" in score:
        return _stream_line(score)
    draws = f", from {score['draws']:,} draws" if "draws" in score else ""
    return (
        f"test {task_of_scores(score).score_line(score)} on {score['examples']:,} examples{draws}"
    )
