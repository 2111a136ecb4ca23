"""What a model can be trained to do. A new task is one file, and a row of `TASKS`. Internal."""

from collections.abc import Mapping
from typing import Any

from boldsam.tasks.anomaly import Anomaly
from boldsam.tasks.classification import Classification, softmax
from boldsam.tasks.regression import Regression
from boldsam.tasks.task import Row, Scores, Task

__all__ = ["TASKS", "Row", "Scores", "Task", "softmax", "task_for", "task_of_scores"]

TASKS: dict[str, Task] = {task.name: task for task in (Classification(), Regression(), Anomaly())}


def task_for(name: str | None) -> Task:
    """Return the task that a recipe or a packed file names. Without a name it is the first."""
    return TASKS[name or next(iter(TASKS))]


def task_of_scores(scores: Mapping[str, Any], prefix: str = "") -> Task:
    """Return the task that gave these scores, whose keys may start with a prefix."""
    found = (task for task in TASKS.values() if prefix + task.epoch_scores[0] in scores)
    return next(found, task_for(None))
