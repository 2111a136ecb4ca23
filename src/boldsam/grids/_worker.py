"""A worker process that runs cells one by one, so that a crash costs one cell and not the grid."""

import json
import os
import queue
import subprocess
import sys
import threading
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from boldsam._core.allocator import keep_freed_memory
from boldsam.errors import BoldsamError
from boldsam.grids._cells import Cell, Store
from boldsam.grids._measure import Site, Sources, measure

_START = f"import sys; from {__name__} import serve; serve(*sys.argv[1:])"
_CELL = TypeAdapter(Cell)


class Worker:
    def __init__(self, out: Path, site: Site) -> None:
        self._arguments = [str(out), json.dumps(site)]
        self._process: subprocess.Popen[str] | None = None

    def run(self, cell: Cell) -> str | None:
        """Run a cell in the worker process. Return its error message, or None if it succeeded."""
        if self._process is None or self._process.poll() is not None:
            self.close()
            paths = os.pathsep.join(path or os.getcwd() for path in sys.path)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *self._arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers.
            )
        process = self._process
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            request = json.dumps(_CELL.dump_python(cell, exclude_unset=True))
            print(request, file=process.stdin, flush=True)
        if not (reply := process.stdout.readline()):
            return f"its process died with status {process.wait()}"
        if (error := json.loads(reply)) is not None:
            self.close()  # A failure may leave a GPU, or a user's module, unfit for the next cell.
        return error

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()

    def close(self) -> None:
        self.kill()
        if self._process is not None:
            with suppress(BrokenPipeError), self._process:
                self._process = None


def run_cell(cell: Cell, store: Store, sources: Sources) -> str | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # `check_plan` has already shown the useful ones.
            store.save(cell, measure(cell, store.out, sources))
    except (BoldsamError, OSError) as error:
        return str(error)
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return None


def serve(out: str, site: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # A user's factory may print.
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line)
        os._exit(0)  # The parent has gone, and its successor will want the run's lock.

    threading.Thread(target=listen, daemon=True).start()
    keep_freed_memory()
    store, sources = Store(Path(out)), Sources(Site(*json.loads(site)))
    while True:
        error = run_cell(_CELL.validate_python(json.loads(requests.get())), store, sources)
        print(json.dumps(error), file=replies, flush=True)
