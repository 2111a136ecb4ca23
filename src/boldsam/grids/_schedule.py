"""Decide which cells a shard owns, and run them side by side."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from datetime import timedelta

from boldsam.grids._cells import Cell, Entry, Store
from boldsam.grids._measure import Site
from boldsam.grids._records import Failure
from boldsam.grids._worker import Worker


class Plan:
    """The cells of a grid that one shard must run, and which of them can start now.

    A search and the seeds that wait for it go to the same shard, so shards need not talk.
    """

    def __init__(self, entries: list[Entry], store: Store, shard: tuple[int, int]) -> None:
        self.store = store
        units: dict[tuple[object, ...], int] = {}
        self.shares: list[tuple[Entry, list[int]]] = []
        for entry in entries:
            group, seeds = entry.group, []
            for seed in group.seeds:
                unit = (entry.method.searcher,) if entry.trials else (entry.method.name, seed)
                number = units.setdefault((group.data, group.model, *unit), len(units))
                if number % shard[1] == shard[0] - 1:
                    seeds.append(seed)
            if seeds:
                self.shares.append((entry, seeds))

    def unfinished(self) -> Iterator[tuple[Entry, list[Cell]]]:
        """Yield each entry that has cells left to run, with those cells.

        Where a search has not chosen yet, its first candidate stands for the choice.
        """
        seen: set[str] = set()
        for entry, seeds in self.shares:
            finals = self.store.finals(entry) or entry.finals(0)
            if cells := self._left([*entry.trials, *finals], seeds, seen):
                seen.update(cell.name for cell in cells)
                yield entry, cells

    def ready(self, tried: set[str], running: set[str]) -> Cell | None:
        for entry, seeds in self.shares:
            is_searching = any(trial.name in running for trial in entry.trials)
            finals = [] if is_searching else self.store.finals(entry)
            if cells := self._left([*entry.trials, *finals], seeds, tried):
                return cells[0]
        return None

    def _left(self, cells: list[Cell], seeds: list[int], skipped: set[str]) -> list[Cell]:
        """Return the cells that have one of `seeds`, no result yet, and no name in `skipped`."""
        ours = (cell for cell in cells if cell.settings["seed"] in seeds)
        return [cell for cell in ours if cell.name not in skipped and not self.store.result(cell)]


def run_plan(plan: Plan, sites: list[Site], say: Callable[[str], None]) -> None:
    """Run the plan's unfinished cells, with one worker for each site, and `say` each outcome.

    A cell that failed in an earlier call is tried once more.
    """
    workers = [Worker(plan.store.out, site) for site in sites]
    idle, total, done = list(workers), sum(len(cells) for _, cells in plan.unfinished()), 0
    tried: set[str] = set()
    running: dict[Future[str | None], tuple[Cell, Worker, float]] = {}
    with ThreadPoolExecutor(len(workers)) as threads:
        try:
            while True:
                while idle and (cell := plan.ready(tried, {c.name for c, *_ in running.values()})):
                    tried.add(cell.name)
                    worker = idle.pop()
                    running[threads.submit(worker.run, cell)] = cell, worker, time.monotonic()
                if not running:
                    break
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    cell, worker, started = running.pop(future)
                    idle.append(worker)
                    if (error := future.result()) is not None:
                        plan.store.save(cell, Failure(cell=str(cell), error=error))
                    took, done = timedelta(seconds=round(time.monotonic() - started)), done + 1
                    say(f"[{done}/{total}] {cell}: {_outcome(plan.store, cell)} ({took})")
        finally:
            for worker in workers:
                worker.kill()
    for worker in workers:
        worker.close()


def _outcome(store: Store, cell: Cell) -> str:
    if (result := store.result(cell)) is None:
        return f"failed: {store.failure(cell)}"
    return f"{'test' if result.test else 'validation'} accuracy {result.scores.accuracy:.2%}"
