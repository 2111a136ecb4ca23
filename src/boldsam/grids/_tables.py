"""Build the report's text and tables, which the Markdown file and the HTML page share."""

from typing import Any, NamedTuple

from boldsam.grids._summary import Spread

LEGEND = (
    "Errors are in percent, on test data. A figure is the mean over seeds, ± half the width of its "
    "95% interval. Gains are paired by seed, and a positive one favours the first method."
)
_SOURCES = {"generated": "generated", "release": "from the release"}


class Table(NamedTuple):
    caption: str
    titles: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # These come first, and are set to the left.


def _shown(found: Spread | None, form: str, scale: float = 1) -> str:
    if found is None:
        return "–"
    mean = format(scale * found["mean"], form)
    half = found["interval"]
    return mean if half is None else f"{mean} ± {format(scale * half, form.lstrip('+'))}"


def _numbers(values: list[int]) -> str:
    return " or ".join(f"{value:,}" for value in values)


def heading(group: dict[str, Any]) -> str:
    return f"{group['data']}, {group['model']}"


def scale_of(group: dict[str, Any]) -> str:
    """Describe a group's finished runs in a phrase such as "3 seeds, 500 examples, 9 epochs"."""
    done = [method for method in group["methods"] if method["seeds"]]
    if not done:
        return "no finished run"
    seeds = sorted({len(method["seeds"]) for method in done})
    epochs = sorted({method["epochs"] for method in done})
    return (
        f"{_numbers(seeds)} seed{'s' * (seeds != [1])}, {_numbers(group['train'])} examples, "
        f"{_numbers(epochs)} epoch{'s' * (epochs != [1])}"
    )


def status_lines(summary: dict[str, Any]) -> list[str]:
    where = f", on {' and '.join(summary['machines'])}" * bool(summary["machines"])
    failures = [f"Failed: {failure['cell']}: {failure['error']}" for failure in summary["failed"]]
    return [f"{summary['finished']} of {summary['cells']} cells have finished{where}.", *failures]


def results_table(group: dict[str, Any]) -> Table:
    caption = f"{scale_of(group).capitalize()}."
    if group["test"]:
        caption += f" {_numbers(group['test'])} test examples."
    if sources := group["corruption_sources"]:
        caption += (
            f" Corruptions: {' and '.join(map(_SOURCES.__getitem__, sources))}, "
            f"{_numbers(group['corruption_examples'])} examples of each."
        )
    titles = ["Method", "Seeds", "Epochs", "Error", "Corrupted error", "NLL"]
    rows = [
        [
            method["name"],
            str(len(method["seeds"])),
            str(method["epochs"] or "–"),
            *(_shown(method[key], ".2f", 100) for key in ("error", "corrupted_error")),
            _shown(method["nll"], ".3f"),
            _shown(method["flips_to_halve"], ",.0f"),
            "–" if method["seconds"] is None else f"{method['seconds']['mean'] / 60:.2f}",
        ]
        for method in group["methods"]
    ]
    return Table(caption, [*titles, "Flips to halve accuracy", "Minutes of training"], rows)


def gains_table(group: dict[str, Any]) -> Table:
    rows = [
        [
            gain["over"],
            *(_shown(gain[key], "+.2f", 100) for key in ("error", "corrupted_error")),
            _shown(gain["flips_to_halve"], ".2f"),
        ]
        for gain in group["gains"]
    ]
    titles = ["Over", "Clean, in points", "Corrupted, in points", "Times the flips"]
    return Table(f"The gain of {group['methods'][0]['name']}:", titles, rows)


def search_table(group: dict[str, Any]) -> Table:
    rows = [
        [
            method["name"],
            ", ".join(f"{k} = {v}" for k, v in trial["settings"].items()) or "its defaults",
            f"{100 * (1 - found['accuracy']):.2f}" if (found := trial["validation"]) else "–",
            f"{found['nll']:.3f}" if found else "–",
            "chosen" * trial["chosen"],
        ]
        for method in group["methods"]
        for trial in method["search"]
        if group["search_train"]
    ]
    caption = (
        f"The search: one seed, {_numbers(group['search_train'])} examples, "
        f"{_numbers(group['search_epochs'])} epochs, scored on "
        f"{_numbers(group['search_validation'])} validation examples."
    )
    return Table(caption, ["Method", "Candidate", "Validation error", "NLL", ""], rows, 2)


def tables_of(group: dict[str, Any]) -> list[Table]:
    tables = results_table(group), gains_table(group), search_table(group)
    return [table for table in tables if table.rows]
