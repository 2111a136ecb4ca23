"""Deciding whether a file with protected values can still be used when its checksum fails.

Check bits mend the real values. Boolean weights have none, since a model that was trained for
faults bears a few flips in them. So that damage must be measured, and shown to be slight.
"""

import base64
import re
import zlib

import numpy as np

from boldsam.engine.format.shapes import require
from boldsam.engine.format.storage import Part

_PARITIES, _BITS_EACH = 256, 16
# Flips at a rate of 1% change 14% of the parities, and at 2% they change 24%.
_MOST_CHANGED = 0.22
# Erased memory is all zeros or all ones, and both are valid code words.
_ERASED = re.compile(rb"\x00{24}|\xff{24}")


def checks_of(parts: list[Part]) -> str:
    """Return a CRC of the protected tensors and a sample of the others' parities, in base64."""
    protected, plain = (
        b"".join(part.content for part in parts if part.is_protected == wanted)
        for wanted in (True, False)
    )
    octets, count = np.frombuffer(plain or b"\0", np.uint8), _PARITIES * _BITS_EACH
    places = np.arange(count) * 8 * len(octets) // count
    bits = (octets[places // 8] >> places % 8 & 1).reshape(_BITS_EACH, _PARITIES)
    parities = np.packbits(bits.sum(0) & 1, bitorder="little").tobytes()
    return base64.b64encode(zlib.crc32(protected).to_bytes(4, "little") + parities).decode()


def require_slight_damage(parts: list[Part], checks: str | None) -> None:
    """Raise unless the mended `parts` are usable. Files before version 4 have no `checks`."""
    require(all(part.is_mended for part in parts), "its real values are beyond mending")
    is_erased = any(_ERASED.search(p.content) for p in parts if p.role in ("weight", "scale"))
    require(not is_erased, "a block of its values is erased, which is beyond mending")
    if checks is None:
        return
    require(re.fullmatch(r"[A-Za-z0-9+/]{48}", checks), "its header is not whole")
    stored, found = (np.frombuffer(base64.b64decode(c), "u1") for c in (checks, checks_of(parts)))
    require((stored[:4] == found[:4]).all(), "its real values are beyond mending")
    changed = np.unpackbits(stored[4:] ^ found[4:]).mean()
    require(changed <= _MOST_CHANGED, "about 2% or more of its one-bit weights have flipped")
