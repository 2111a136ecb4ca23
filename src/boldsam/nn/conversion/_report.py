"""What `convert` changed, what it left, and why."""

from dataclasses import dataclass

_NAMES_SHOWN = 4


@dataclass(frozen=True)
class ConversionReport:
    """What `convert` changed and what it left. `str` gives a summary.

    Attributes:
        converted: Each changed layer's name, and what it became.
        kept: Each layer that was left as it was, and why.
        bits: The weights that are now binary.
        real_parameters: All the others.
    """

    converted: dict[str, str]
    kept: dict[str, str]
    bits: int
    real_parameters: int

    def __str__(self) -> str:
        lines = [f"{self.bits:,} binary weights and {self.real_parameters:,} real parameters"]
        for verb, layers in [("Converted to", self.converted), ("Kept as", self.kept)]:
            for what in dict.fromkeys(layers.values()):
                names = [name or "the model" for name, own in layers.items() if own == what]
                more = len(names) - _NAMES_SHOWN
                listed = ", ".join(names[:_NAMES_SHOWN]) + f" and {more} more" * (more > 0)
                lines.append(f"{verb} {what}: {listed}")
        return "\n".join(lines)
