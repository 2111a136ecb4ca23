"""The `boldsam` command. Commands import torch only when they run, so `--help` is quick."""

import io
import os
import sys
import warnings
from functools import cache
from typing import Any, NoReturn

import typer

from boldsam import __version__
from boldsam._core.cpu import usable_cores, within_quota
from boldsam.cli._certify import certify
from boldsam.cli._check import check
from boldsam.cli._compare import compare
from boldsam.cli._evaluate import evaluate
from boldsam.cli._export import export
from boldsam.cli._info import info
from boldsam.cli._options import StrictCommand, switch
from boldsam.cli._output import say
from boldsam.cli._predict import predict
from boldsam.cli._report import report
from boldsam.cli._sharpness import sharpness
from boldsam.cli._train import train
from boldsam.errors import BoldsamError

__all__ = ["main"]

_app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for _command in (
    train,
    evaluate,
    report,
    compare,
    sharpness,
    certify,
    export,
    predict,
    check,
    info,
):
    _app.command(cls=StrictCommand)(_command)


@_app.callback(invoke_without_command=True)
def _root(
    context: typer.Context, version: bool = switch("--version", "Print the version.")
) -> None:
    """Train neural networks whose weights are single bits, toward flat minima, and run them."""
    if version or context.invoked_subcommand is None:
        print(f"boldsam {__version__}" if version else context.get_help())
        raise typer.Exit


@cache
def _as_command() -> Any:
    return typer.main.get_command(_app)


def _fail(message: object, status: int = 1) -> NoReturn:
    say("error", message)
    sys.exit(status)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    say("warning", message)


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run the command line, and exit with its status."""
    # A pipe's code page may lack ρ, or a class's name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if within_quota(cores := os.cpu_count() or 1) < cores:  # Torch reads this as it is imported.
        os.environ.setdefault("OMP_NUM_THREADS", str(usable_cores()))
    command = _as_command()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            given = sys.argv[1:] if arguments is None else list(arguments)
            try:
                with command.make_context("boldsam", given) as context:
                    command.invoke(context)
            finally:
                sys.stdout.flush()
    except typer.Exit as done:
        sys.exit(done.exit_code)
    except typer.TyperException as error:
        _fail(f"{error.format_message()} See --help", 2)
    except BrokenPipeError:  # As after `| head`. Python would flush once more at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (BoldsamError, OSError) as error:
        _fail(error)
    except ModuleNotFoundError as error:
        _fail(f"this command needs {error.name}: install boldsam with all of its dependencies")
    except KeyboardInterrupt as interrupt:
        print("Interrupted.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        sys.exit(130)
    sys.exit(0)
