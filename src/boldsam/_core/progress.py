"""Show the progress of slow work on stderr."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

_Item = TypeVar("_Item")

_SECONDS_BEFORE, _SECONDS_BETWEEN_LINES = 2, 10
_is_quiet = ContextVar("is_quiet", default=False)


@contextmanager
def quietly(is_quiet: bool = True) -> Iterator[None]:
    token = _is_quiet.set(is_quiet)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def counted(items: Iterable[_Item], title: str, unit: str) -> Iterable[_Item]:
    """Pass the items through, and show progress on stderr if they take over two seconds.

    A terminal gets a bar, and a log gets a line now and then.
    """
    if _is_quiet.get() or sys.stderr is None:
        return items
    if not sys.stderr.isatty():
        return _logged(items, title, unit)
    from tqdm import tqdm

    return tqdm(items, title, leave=False, unit=f" {unit}", delay=_SECONDS_BEFORE)


def _logged(items: Iterable[_Item], title: str, unit: str) -> Iterator[_Item]:
    total = f" of {len(items):,}" if isinstance(items, Sized) else ""
    due = time.monotonic() + _SECONDS_BEFORE
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() >= due:
            print(f"{title}: {done:,}{total} {unit}", file=sys.stderr, flush=True)
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
