"""The four levels of a two-bit activation, which training and every kind of export share.

An input x becomes (2·high + low) / 3, one of −1, −1/3, 1/3 and 1. `high` is the sign of x, and
`low` is the sign of x − `EDGE`·high. The sign of zero is +1, so a tie takes the level above it.
"""

# The float32 nearest to 2/3, so that x is compared with the same number in every precision.
EDGE = 0.6666666865348816


def top_level(bits: int) -> int:
    """Return the whole number that stands for an activation of 1, which is 3 for two bits."""
    return 2**bits - 1
