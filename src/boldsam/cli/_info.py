"""`boldsam info`."""

from typing import Any

from boldsam.cli._output import JsonFlag, RunArgument, print_json, score_line


def info(run: RunArgument, as_json: JsonFlag = False) -> None:
    """Show a run's recipe, progress, size and layers."""
    from boldsam.runs import Run
    from boldsam.runs._describe import describe

    described = describe(Run(run))
    if as_json:
        print_json(described)
    else:
        _print(described)


def _print(run: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    recipe, data, environment = run["recipe"], run["data"], run["environment"]
    facts = {
        "Run": run["run"],
        "Model": f"{recipe['model']}, {run['weights']}: {run['bits']:,} bits and "
        f"{run['real_parameters']:,} real parameters",
        "Data": f"{recipe['data']}: {data['train']:,} training and {data['validation']:,} "
        f"validation examples, {len(data['classes'])} classes",
        "Epochs": f"{run['epochs_done']} of {recipe['epochs']}",
        "Result": score_line(run["test"]) if run["finished"] else "not finished: use --resume",
        "Checkpoint": f"{run['bytes']:,} bytes" if run["bytes"] else "none yet",
        "Recipe": " ".join(f"{key}={value}" for key, value in recipe.items()),
        "Made with": f"boldsam {environment['boldsam']}, torch {environment['torch']}, "
        f"{environment.get('gpu', environment['cpu'])}",
    }
    console = Console(markup=False, highlight=False, emoji=False)
    summary = Table.grid(Column(style="bold"), Column(overflow="fold"), padding=(0, 2))
    for fact in facts.items():
        summary.add_row(*fact)
    console.print(summary)
    numbers = {"bits": "Packed bits", "real_values": "Real values", "bytes": "Bytes"}
    columns = (Column(title, justify="right") for title in numbers.values())
    layers = Table("Layer", *columns, box=None, pad_edge=False)
    for layer in run["layers"]:
        layers.add_row(layer["name"], *(f"{layer[key]:,}" for key in numbers))
    if run["layers"]:
        console.print("", layers)
