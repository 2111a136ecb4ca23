"""`boldsam info`."""

from typing import Any

from boldsam._core.spelling import spelt_sources
from boldsam._core.text import printable
from boldsam.cli._options import JsonFlag, RunOrFileArgument
from boldsam.cli._output import print_json, score_line

_CLASSES_SHOWN = 20
_PARTS = {
    "boolean_weights": "Boolean weights",
    "real_weights": "real weights",
    "per_channel_values": "per-channel values",
}


def info(source: RunOrFileArgument, as_json: JsonFlag = False) -> None:
    """Show a run's recipe, progress and layers, or a packed file's sizes and operations."""
    from boldsam.engine.describing import describe
    from boldsam.engine.format.file import is_meant_as_packed

    if is_meant_as_packed(source := source.expanduser()):
        (print_json if as_json else _print_file)(describe(source))
    else:
        from boldsam.runs.exporting import describe_run

        (print_json if as_json else _print_run)(describe_run(source))


def _print_run(run: dict[str, Any]) -> None:
    from boldsam.tasks import task_for

    recipe, data, environment = run["recipe"], run["data"], run["environment"]
    task, model = task_for(recipe.get("task")), recipe.get("model", "nearest centres")
    facts = {
        "Run": run["run"],
        "Model": f"{model}, {run['weights']}: {run['bits']:,} bits and "
        f"{run['real_parameters']:,} real parameters",
        "Data": f"{spelt_sources(recipe['data'])}: {data['train']:,} training and "
        f"{data['validation']:,} validation examples, "
        + (f"{len(data['classes'])} classes" if task.has_classes else task.name),
        "Inputs": _inputs(run["standardization"]),
        "Epochs": f"{run['epochs_done']} of {run['epochs']}"
        + f", and the weights are those of epoch {run['kept_epoch']}" * bool(run["kept_epoch"])
        + ", and the weights are those that it started from" * (run["kept_epoch"] == 0),
        "Result": score_line(run["test"]) if run["finished"] else "not finished: use --resume",
        **_threshold(run["alarm"]),
        **({"Arithmetic": run["arithmetic"]} if run["finished"] else {}),
        "Checkpoint": f"{run['bytes']:,} bytes" if run["bytes"] else "none yet",
        **_in_c(run),
        "Recipe": " ".join(f"{key}={value}" for key, value in recipe.items()),
        "Made with": f"boldsam {environment['boldsam']}, torch {environment['torch']}, "
        f"{environment.get('gpu', environment['cpu'])}",
    }
    if task.learns_normal:
        del facts["Epochs"]
    _print(facts, run["layers"], bits="Packed bits", real_values="Real values", bytes="Bytes")


def _print_file(file: dict[str, Any]) -> None:
    classes = file["classes"] or ["not named"]
    facts = {
        "File": f"{file['file']}: packed format {file['format']}, {file['bytes']:,} bytes",
        "Bytes": ", ".join(
            f"{_PARTS.get(part, part)} {size:,} ({size / file['bytes']:.0%})"
            for part, size in file["bytes_of"].items()
            if size
        ),
        "Model": f"{file['bits']:,} bits and {file['real_parameters']:,} real parameters",
        "Arithmetic": file["arithmetic"],
        **({"Draws": f"{file['draws']}, each as below"} if file["draws"] > 1 else {}),
        "Shapes": f"{list(file['input_shape'])} in, {list(file['output_shape'])} out",
        "Classes": ", ".join(classes[:_CLASSES_SHOWN]) + ", …" * (len(classes) > _CLASSES_SHOWN),
        "Inputs": _inputs(file["preprocessing"]),
        **_threshold(file.get("alarm")),
        "An example": f"{file['binary_operations']:,} binary and {file['real_operations']:,} real "
        f"operations. {file['boolean_share_of_multiply_adds']:.0%} of the multiply-adds are binary",
        **_events(file.get("events")),
        **_in_c(file),
    }
    _print(
        facts,
        file["layers"],
        bits="Bits",
        real_parameters="Real",
        bytes="Bytes",
        binary_operations="Binary ops",
        real_operations="Real ops",
        **({"instructions": "On an M4"} if file["instructions"] else {}),
    )


def _events(own: dict[str, Any] | None) -> dict[str, str]:
    form = "at a score of {threshold:g}, averaged over {smoothing} of the model's answers"
    return {"Events": form.format_map(own)} if own else {}


def _threshold(alarm: dict[str, Any] | None) -> dict[str, str]:
    if alarm is None:
        return {}
    what = (
        "known examples are turned away" if alarm["normal"] is None else "normal examples exceed it"
    )
    return {"Threshold": f"{alarm['threshold']:.6g}: {100 * alarm['rate']:g}% of held-out {what}"}


def _in_c(model: dict[str, Any]) -> dict[str, str]:
    if model.get("ram_bytes") is None:
        return {}
    return {
        "In C": f"{model['flash_bytes']:,} bytes of flash beside the code, and "
        f"{'a stream' if model.get('events') else 'an arena'} of "
        f"{model['ram_bytes']:,} bytes of RAM",
        "Instructions": "about "
        + ", ".join(f"{count:,} on {target}" for target, count in model["instructions_on"].items())
        + ", for a second of sound" * bool(model.get("events"))
        + ". These are estimates, and not cycles",
    }


def _inputs(preprocessing: dict[str, Any] | None) -> str:
    from boldsam.inputs.kinds import preprocessing_from

    if preprocessing is None:
        return "floats, with no stored preprocessing"
    return preprocessing_from(preprocessing).summary()


def _print(facts: dict[str, str], layers: list[dict[str, Any]], **titles: str) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(markup=False, highlight=False, emoji=False)
    summary = Table.grid(Column(style="bold"), Column(overflow="fold"), padding=(0, 2))
    for title, fact in facts.items():
        summary.add_row(title, printable(fact))
    console.print(summary)
    has_shapes = any("output_shape" in layer for layer in layers)
    headings = [*titles.values(), *["Output"] * has_shapes]
    columns = (Column(title, justify="right", no_wrap=True) for title in headings)
    table = Table(Column("Layer", overflow="fold"), *columns, box=None, pad_edge=False)
    for layer in layers:
        cells = [f"{layer[key]:,}" for key in titles]
        cells += ["×".join(map(str, layer.get("output_shape", ())))] * has_shapes
        table.add_row(printable(layer["name"] or "(model)"), *cells)
    if layers:
        console.print("", table)
