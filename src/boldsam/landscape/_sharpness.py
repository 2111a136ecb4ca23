"""Search for the worst loss within k bit flips of a model's weights."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldsam._core.checks import check_name, whole
from boldsam.bounds import log_ball_volume
from boldsam.landscape.surface import LIMIT, Bits, LossFn, Surface, refuse_above, undisturbed
from boldsam.optim.ascent import largest
from boldsam.optim.radius import bits_in

SEARCHES = ("greedy", "iterative", "random", "exhaustive")
"""The values of `method` in `sharpness`."""


@dataclass(frozen=True, eq=False)
class Sharpness:
    """The worst point that a search found within k flips.

    Attributes:
        k: The radius, in bits.
        loss: L(w).
        adversarial_loss: The loss evaluated with `bits` flipped. It is never below `loss`.
        bits: At most k ascending positions, for `flipped`. None flip if no flip found did harm.
        is_exact: Whether the whole ball was searched. If not, `value` is a lower bound.
    """

    k: int
    loss: float
    adversarial_loss: float
    bits: Tensor
    is_exact: bool

    @property
    def value(self) -> float:
        """The sharpness B_k: how far `adversarial_loss` lies above `loss`."""
        return self.adversarial_loss - self.loss


@dataclass
class _Searches:
    """The search methods of `sharpness`, each of which yields sets of up to k bits to score.

    `searched` is the smaller radius that the same curve has already been through.
    """

    surface: Surface
    steps: int
    trials: int
    seed: int

    @cached_property
    def _at_centre(self) -> Tensor:
        return self.surface.gains()

    def greedy(self, k: int, searched: int) -> Iterator[Bits]:
        yield largest(self._at_centre, k)

    def iterative(self, k: int, searched: int) -> Iterator[Bits]:
        parts = min(self.steps, k)
        if parts > 1:  # Then this search never does worse than the greedy one.
            yield from self.greedy(k, searched)
        bits = self._at_centre.new_zeros(0, dtype=torch.int64)
        for done, goal in pairwise(k * part // parts for part in range(parts + 1)):
            gains = self.surface.gains(bits) if done else self._at_centre
            bits = torch.cat([bits, largest(gains, goal - done)])
            yield bits

    def random(self, k: int, searched: int) -> Iterator[Bits]:
        generator = np.random.default_rng([self.seed, k])
        for _ in range(self.trials):
            yield torch.from_numpy(generator.choice(self.surface.n, k, replace=False))

    def exhaustive(self, k: int, searched: int) -> Iterator[Bits]:
        for size in range(searched + 1, k + 1):
            yield from combinations(range(self.surface.n), size)


def sharpness_curve(
    model: nn.Module,
    loss_fn: LossFn,
    radii: Iterable[int | float],
    method: str = "greedy",
    *,
    batches: Iterable[Any] | None = None,
    score_fn: LossFn | None = None,
    steps: int = 8,
    trials: int = 20,
    seed: int = 0,
    limit: int = LIMIT,
) -> list[Sharpness]:
    """Return `sharpness` at each distinct radius, in ascending order. It never falls."""
    check_name("search", method, SEARCHES)
    surface = Surface(model, loss_fn, batches, score_fn)
    counts = sorted({bits_in(k, surface.n) for k in radii})
    settings = whole("steps", steps, 1), whole("trials", trials, 1), whole("seed", seed)
    search = getattr(_Searches(surface, *settings), method)
    if method == "exhaustive" and counts:
        what = f"an exhaustive search of {surface.n:,} bits at k = {counts[-1]:,}"
        size = log_ball_volume(surface.n, counts[-1])
        refuse_above(limit, what, size, "use a smaller k, or the iterative search")
    curve = []
    with undisturbed(model):
        worst = loss = surface.score()
        worst_bits: Bits = ()
        for searched, k in pairwise([0, *counts]):
            for bits in search(k, searched) if k else ():
                if (found := surface.score(bits)) > worst:
                    worst, worst_bits = found, bits
            positions = torch.as_tensor(worst_bits, dtype=torch.int64).cpu().sort().values
            curve.append(Sharpness(k, loss, worst, positions, method == "exhaustive" or k == 0))
    return curve


def sharpness(
    model: nn.Module,
    loss_fn: LossFn,
    k: int | float,
    method: str = "greedy",
    *,
    batches: Iterable[Any] | None = None,
    score_fn: LossFn | None = None,
    steps: int = 8,
    trials: int = 20,
    seed: int = 0,
    limit: int = LIMIT,
) -> Sharpness:
    """Search for B_k, the most that flipping up to k bits raises the loss.

    Every search but the exhaustive one gives a lower bound.

    Args:
        model: A model with Boolean or latent layers.
        loss_fn: Returns the loss. It takes one batch if `batches` is given, and else nothing.
        k: A count of bits, or a share of them below 1.
        method: `"greedy"` flips the k bits of largest first-order variation, as training does.
            `"iterative"` takes the gradient again after each part of k, and is the one for an
            attack. `"random"` tries sets of k bits. `"exhaustive"` tries every point, and is exact.
        batches: The data that the loss is averaged over.
        score_fn: Called like `loss_fn`. The result is in its terms, such as the 0-1 loss, while
            `loss_fn` still supplies the gradients.
        steps: The number of parts in an iterative search.
        trials: The number of sets that a random search tries.
        seed: The seed of a random search.
        limit: The most points that an exhaustive search may visit.
    """
    options: dict[str, Any] = {"steps": steps, "trials": trials, "seed": seed, "limit": limit}
    return sharpness_curve(
        model, loss_fn, [k], method, batches=batches, score_fn=score_fn, **options
    )[0]
