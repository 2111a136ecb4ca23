"""Progress on stderr: a line an epoch, and on a terminal a bar as well."""

import time
from datetime import timedelta
from typing import Any, Self

from rich.console import Console
from rich.progress import Progress


class Reporter:
    def __init__(self, epochs: int, steps_per_epoch: int, done: int, quiet: bool) -> None:
        self._epochs, self._done_before = epochs, done
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)
        self._bar = Progress(
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=quiet or not self._console.is_terminal,
        )
        self._task = self._bar.add_task(
            "Training", total=epochs * steps_per_epoch, completed=done * steps_per_epoch
        )
        self._started = time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    def step(self) -> None:
        self._bar.advance(self._task)

    def epoch(self, metrics: dict[str, Any]) -> None:
        number = metrics["epoch"]
        pace = (time.monotonic() - self._started) / (number - self._done_before)
        parts = [
            f"epoch {number:>{len(str(self._epochs))}}/{self._epochs}",
            f"loss {metrics['train_loss']:.3f}",
        ]
        for key, form in [
            ("validation_accuracy", "validation {:.1%}"),
            ("flips", "flips {:.1f}"),
            ("sharpness", "sharpness {:.3f}"),
        ]:
            if metrics[key] is not None:
                parts.append(form.format(metrics[key]))
        if metrics["k"]:
            parts.append(f"k {metrics['k']:,}")
        if metrics["skipped_steps"]:
            parts.append(f"skipped {metrics['skipped_steps']} non-finite steps")
        parts.append(f"{timedelta(seconds=round(pace * (self._epochs - number)))} left")
        self.say("  ".join(parts))
