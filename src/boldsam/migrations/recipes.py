"""What the keys that an earlier release did not store meant in that release."""

from collections.abc import Mapping
from typing import Any

# A key whose default changes gets its old value here, and `stored=True`, so that new runs name it.
FORMER_DEFAULTS: dict[str, Any] = {"copies": "apart", "reader": 1, "gradients": "exact"}


def with_former_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored recipe's keys, with those that its release left out filled in."""
    return FORMER_DEFAULTS | dict(stored)
