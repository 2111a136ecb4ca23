"""Which cells a shard owns, and running them side by side."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from datetime import timedelta

from boldsam.grids._cells import Cell, Entry, Store
from boldsam.grids._measure import Site
from boldsam.grids._worker import Worker


class Plan:
    """A search and the seeds that wait for it go to one shard, so shards need not talk."""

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

    def unfinished(self) -> Iterator[tuple[Entry, Cell]]:
        """Where the search has not chosen yet, its first candidate stands for the choice."""
        seen = set()
        for entry, seeds in self.shares:
            finals = self.store.finals(entry) or entry.finals(0)
            for cell in (*entry.trials, *(c for c in finals if c.settings["seed"] in seeds)):
                if cell.name not in seen and not self.store.result(cell):
                    seen.add(cell.name)
                    yield entry, cell

    def ready(self, tried: set[str], running: set[str]) -> Cell | None:
        for entry, seeds in self.shares:
            cells = entry.trials
            if all(c.name not in running and self._is_over(c, tried) for c in cells):
                cells = [c for c in self.store.finals(entry) if c.settings["seed"] in seeds]
            if cell := next((c for c in cells if not self._is_over(c, tried)), None):
                return cell
        return None

    def _is_over(self, cell: Cell, tried: set[str]) -> bool:
        return cell.name in tried or self.store.result(cell) is not None


def run_plan(plan: Plan, sites: list[Site], say: Callable[[str], None]) -> None:
    """One worker for each site. A cell that failed before is tried once more."""
    workers = [Worker(plan.store.out, site) for site in sites]
    idle, total, done = list(workers), sum(1 for _ in plan.unfinished()), 0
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
                        plan.store.save_failure(cell, error)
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
    part = "test" if "test" in result else "validation"
    return f"{part} accuracy {result[part]['accuracy']:.2%}"
