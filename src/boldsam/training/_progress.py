"""Printing progress on stderr: a line for each epoch, and on a terminal a bar as well."""

import time
from datetime import timedelta

from rich.console import Console
from rich.progress import Progress

from boldsam.tasks import TASKS
from boldsam.training._callback import Callback, State

_SHOWN = {
    "train_loss": "loss {:.3f}",
    **{f"validation_{task.epoch_scores[0]}": task.progress for task in TASKS.values()},
    "flips": "flips {:.1f}",
    "sharpness": "sharpness {:.3f}",
    "k": "k {:,}",
}


class Reporter(Callback):
    def __init__(self, heading: str) -> None:
        self._heading = heading
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._bar = Progress(
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )

    def on_start(self, state: State) -> None:
        self._started, self._done_before = time.monotonic(), state.epoch
        steps = state.epochs * state.steps_per_epoch
        self._task = self._bar.add_task("Training", total=steps, completed=state.step)
        self._bar.start()
        self._console.print(self._heading)

    def on_epoch_start(self, state: State) -> None:
        while state._news:
            self._console.print(state._news.pop(0))

    def on_step_end(self, state: State) -> None:
        self._bar.advance(self._task)

    def on_epoch_end(self, state: State) -> None:
        metrics, left = state.metrics, 0 if state._is_stopped else state.epochs - state.epoch
        pace = (time.monotonic() - self._started) / (state.epoch - self._done_before)
        parts = [f"epoch {state.epoch:>{len(str(state.epochs))}}/{state.epochs}"]
        parts += [
            form.format(metrics[k]) for k, form in _SHOWN.items() if metrics.get(k) is not None
        ]
        if metrics["skipped_steps"]:
            parts.append(f"skipped {metrics['skipped_steps']} non-finite steps")
        self._console.print("  ".join([*parts, f"{timedelta(seconds=round(pace * left))} left"]))

    def on_end(self, state: State) -> None:
        if state.epoch < state.epochs:
            self._console.print(f"Stopped early, after epoch {state.epoch}.")
        if state._kept_epoch == 0:
            self._console.print("Kept the starting weights, which validate better than the new.")
        elif state._kept_epoch:
            self._console.print(f"Kept epoch {state._kept_epoch}, the best on validation data.")

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
