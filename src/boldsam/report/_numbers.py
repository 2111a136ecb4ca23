"""The view of a regression: its error, its predictions against the truth, and its worst misses."""

import numpy as np

from boldsam.evaluation import Suspect
from boldsam.report._advice import fit_advice, interval_line
from boldsam.report._cards import Cards
from boldsam.report._charts import against_truth
from boldsam.report._examples import add_groups, add_suspects
from boldsam.report._intervals import root_mean_interval
from boldsam.report.case import Advice, Case, Tile, View

_WORST_SHOWN = 12
_TAIL, _HEAVY_TAIL = 0.01, 0.3  # It is notable if so few examples make so much of the error.


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


def view_of(case: Case, cards: Cards) -> View:
    found, scores = case.inspection, case.scores
    assert scores is not None
    view = View(
        f"On {scores['examples']:,} test examples, the model misses {case.classes[0]!r} by "
        f"{_number(scores['mae'])} on average."
    )
    view.tiles = [Tile(_number(scores["rmse"]), "root mean square error (RMSE)")]
    if scores["r2"] is not None:
        view.lines = [
            f"Its R², the share of the labels' variance that it explains, is {scores['r2']:.3f}."
        ]
    view.advice = fit_advice(case, lambda own: own, "rmse", "{:.4g}")
    if found is None:
        return view
    test, predicted = found.parts["test"], found.prediction("test")
    squares = (predicted - test.labels) ** 2
    low, high = root_mean_interval(squares, test.groups)
    mean = (test.labels if (trained := case.trained_labels) is None else trained).mean()
    guessing = float(np.sqrt(((test.labels - mean) ** 2).mean()))
    view.tiles.append(Tile(f"{_number(low)} to {_number(high)}", "95% interval"))
    view.tiles.append(Tile(_number(guessing), f"by always guessing the mean, {_number(mean)}"))
    view.lines.append(interval_line(case, "RMSE"))
    if high >= guessing:
        reason = (
            f"The interval reaches up to {_number(high)}, and guessing gets {_number(guessing)}. "
            "See that the inputs hold what the label depends on."
        )
        view.advice.insert(0, Advice("Find out whether it has learnt anything", reason))
    order = np.argsort(-squares, kind="stable")
    if (tail := squares[order[: int(_TAIL * len(order))]].sum()) > _HEAVY_TAIL * squares.sum():
        reason = f"The worst {_TAIL:.0%} make {tail / squares.sum():.0%} of the squared error."
        view.advice.append(Advice("Look at the largest errors", reason))
    worst = order[: _WORST_SHOWN * case.shows_examples].tolist()
    view.sections["errors"] = "Errors"
    view.context["errors"] = {
        "charts": against_truth(test.labels, predicted, case.shows_examples),
        "cards": [cards.of(test, at, _miss(test.labels[at], predicted[at])) for at in worst],
    }

    def rmse(split: str, mask: np.ndarray) -> float:
        errors = found.prediction(split)[mask] - found.parts[split].labels[mask]
        return float(np.sqrt((errors**2).mean()))

    def doubt(suspect: Suspect) -> str:
        return _miss(suspect.example.labels[0], suspect.outputs[0])

    add_groups(view, case, rmse, "RMSE", "{:,.6g}", is_error=True)
    add_suspects(view, case, cards, doubt)
    return view


def _miss(label: float, predicted: float) -> str:
    return f"labelled {_number(label)}, predicted {_number(predicted)}"
