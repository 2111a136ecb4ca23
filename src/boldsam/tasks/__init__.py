"""What a model is trained to do: the loss, how outputs are read, and the scores. Internal."""

from boldsam.tasks._classification import Classification
from boldsam.tasks._task import Scores, Task

__all__ = ["Scores", "Task", "task_named"]

_TASKS: dict[str, Task] = {"classification": Classification()}


def task_named(name: str = "classification") -> Task:
    return _TASKS[name]
