"""Which classes a model gets wrong, and what it takes them for."""

from collections import Counter
from collections.abc import Iterable, Sequence


class Confusion:
    """A confusion matrix that holds only the pairs that occur, since classes may be many.

    Attributes:
        counts: How many examples have each label and predicted class.
        totals: How many have each label.
        errors: The pairs that are errors, the commonest first.
        weakest: The labels, the one with the lowest recall first.
    """

    def __init__(self, classes: Sequence[str], triples: Iterable[Sequence[int]]) -> None:
        self.classes = classes
        self.counts = Counter({(label, answer): count for label, answer, count in triples})
        self.totals: Counter[int] = Counter()
        for (label, _), count in self.counts.items():
            self.totals[label] += count
        self.errors = [pair for pair, _ in self.counts.most_common() if pair[0] != pair[1]]
        self.weakest = sorted(self.totals, key=lambda own: (self.recall(own), -self.totals[own]))

    def name(self, at: int) -> str:
        return class_name(self.classes, at)

    def recall(self, label: int) -> float:
        return self.counts[label, label] / self.totals[label]

    def in_words(self) -> list[str]:
        """Name the weakest class and the commonest confusion, if there is any error."""
        if not self.errors:
            return []
        weak, (label, answer) = self.weakest[0], self.errors[0]
        count = self.counts[label, answer]
        return [
            f"The weakest class is {self.name(weak)!r}: {self.recall(weak):.1%} of its "
            f"{self.totals[weak]:,} test examples are right.",
            f"The commonest confusion is {self.name(label)!r} taken for {self.name(answer)!r}, "
            f"{'once' if count == 1 else f'{count:,} times'}.",
        ]


def class_name(classes: Sequence[str], at: int) -> str:
    """Name one of a model's outputs. A model of the user's may have more than there are classes."""
    return classes[at] if at < len(classes) else f"output {at}"
