"""What the keys that an earlier release did not store meant in that release."""

from collections.abc import Mapping, Sequence
from typing import Any

# A key whose default changes gets its old value here, and `stored=True`, so that new runs name it.
FORMER_DEFAULTS: dict[str, Any] = {"copies": "apart", "reader": 1, "gradients": "exact"}
FORMER_DEFAULTS |= {"arithmetic": "float", "exposure": 0.0}


def with_former_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored recipe's keys, with those that its release left out filled in."""
    return FORMER_DEFAULTS | dict(stored)


def defaults_used_by(stored: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the keys with which a new run reads and trains as these stored recipes' runs did."""
    former = {k: v for k, v in FORMER_DEFAULTS.items() if any(k not in r for r in stored)}
    return {"reader": stored[0].get("reader")} | former if stored else {}


def outdated_keys(reader: int) -> set[str]:
    """Name the keys of a stored recipe that stand for its release's rules, not a user's choice."""
    return {"reader", "copies"} if reader == 1 else {"reader"}
