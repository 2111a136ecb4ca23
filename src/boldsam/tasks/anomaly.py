"""The task of noticing what is unlike the normal examples. The model's one output is a score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from boldsam import metrics
from boldsam.errors import InputError
from boldsam.tasks.alarm import Alarm
from boldsam.tasks.regression import Regression
from boldsam.tasks.task import Row, Scores, Task

_CURVE_POINTS, _LEAST_SCORE = 200, 1e-30
_WORDS = "normal", "anomalous"


class Verdicts(NamedTuple):
    """What an anomaly model says of some examples.

    Attributes:
        scores: How far each lies from the normal examples.
        anomalous: Whether each score is over the threshold.
        causes: For each, the `name` and `share` of the inputs that gave most of its score.
    """

    scores: np.ndarray
    anomalous: np.ndarray
    causes: Sequence[list[Row]] = ()


@dataclass
class Anomaly(Regression):
    """Gives one number, as a regression does. A label is 0 for normal, and 1 for a fault."""

    alarm: Alarm | None = None

    name, learns_normal = "anomaly", True
    epoch_scores, view = ("anomalous",), "anomalies"

    def armed(self, alarm: Alarm | None) -> Task:
        return replace(self, alarm=alarm)

    @property
    def threshold(self) -> float:
        if self.alarm is None:
            raise InputError("this anomaly model has no threshold yet: train it with --resume")
        return self.alarm.threshold

    def fitted(self, labels: np.ndarray, names: Sequence[str]) -> Task:
        raise InputError("an anomaly model has no methods to compare: fit it with `boldsam train`")

    def prediction(self, outputs: np.ndarray) -> Any:
        scores = outputs[:, 0].astype(float)
        return Verdicts(scores, scores > self.threshold)

    def outputs_behind(self, prediction: Any) -> np.ndarray:
        return prediction.scores[:, None]

    def margins(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return how far each score lies on its label's side of the threshold, in logarithms."""
        over = np.log(outputs[:, 0].clip(_LEAST_SCORE) / max(self.threshold, _LEAST_SCORE))
        return np.where(labels > 0, over, -over)

    suspicion = Task.suspicion

    def compared(self, prediction: Any, labels: np.ndarray, names: Sequence[str]) -> list[Row]:
        rows = zip(
            (labels > 0).tolist(),
            prediction.anomalous.tolist(),
            prediction.scores.tolist(),
            strict=True,
        )
        return [
            {"label": _WORDS[label], "predicted": _WORDS[answer], "score": score}
            for label, answer, score in rows
        ]

    def packed_prediction(self, model: Any, inputs: Any) -> Verdicts:
        return model.verdicts(inputs)

    def answers(self, prediction: Any, names: Sequence[str], top: int | None = None) -> list[Row]:
        scores, anomalous, causes = prediction
        rows = zip(anomalous.tolist(), scores.tolist(), causes, strict=True)
        return [dict(zip(self.fields(1), row, strict=True)) for row in rows]

    def fields(self, draws: int) -> list[str]:
        return ["anomalous", "score", "causes"]

    def scores(self, prediction: Any, labels: np.ndarray) -> Scores:
        """Return the scores. One that needs faults, or normal examples, is None without those."""
        (scores, anomalous, _), is_fault = prediction, labels > 0
        has_both = is_fault.any() and not is_fault.all()
        return {
            "auroc": metrics.auroc(scores[~is_fault], scores[is_fault]) if has_both else None,
            "missed": _share(~anomalous[is_fault]),
            "false_alarms": _share(anomalous[~is_fault]),
            "threshold": self.threshold,
            "anomalous": int(anomalous.sum()),
            "faults": int(is_fault.sum()),
            "examples": len(labels),
        }

    def details(self, prediction: Any, labels: np.ndarray, names: Sequence[str]) -> Scores:
        """Return the `curve` of misses against false alarms, over thresholds that rise."""
        scores, is_fault = prediction.scores, labels > 0
        steps = np.quantile(scores, np.linspace(0, 1, _CURVE_POINTS), method="lower")
        curve = [
            {
                "threshold": step,
                "missed": _share(scores[is_fault] <= step),
                "false_alarms": _share(scores[~is_fault] > step),
            }
            for step in np.union1d(steps, [self.threshold]).tolist()
        ]
        return {"curve": curve}

    def score_line(self, scores: Mapping[str, Any]) -> str:
        forms = {"auroc": "AUROC {:.3f}", "missed": "missed {:.1%}"}
        forms["false_alarms"] = "false alarms {:.1%}"
        return ", ".join(f.format(scores[k]) for k, f in forms.items() if scores[k] is not None)


def _share(mask: np.ndarray) -> float | None:
    return float(mask.mean()) if len(mask) else None
