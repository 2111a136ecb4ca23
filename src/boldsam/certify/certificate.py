"""Compute a certificate's bounds from counted errors, and convert it to and from its record.

Stored certificates are checked against this arithmetic, so a change to it is a new format.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from numbers import Real
from typing import Any

from boldsam._core.checks import confidence, real, whole
from boldsam._core.user_code import reported_as
from boldsam.bounds import clopper_pearson, flip_kl, kl_inverse
from boldsam.errors import InputError
from boldsam.migrations.formats import upgraded, version_of

MOST_RATES = 20
MOST_DRAWS = 100_000_000
# The sizes of the sets of flips that are tried on the held-out examples.
DISTANCES = (1, 4, 16, 64, 256)


def checked_rates(rates: float | Iterable[float]) -> tuple[float, ...]:
    """Check the fault rates, and return the distinct ones in order, with 0 added if missing."""
    given = [rates] if isinstance(rates, Real | str) else rates
    checked = (real("a fault rate (0.001 is 0.1%)", rate, 0.5) for rate in [*given, 0])  # type: ignore[misc]
    distinct = tuple(dict.fromkeys(checked))
    if len(distinct) > MOST_RATES:
        raise InputError(f"a certificate covers at most {MOST_RATES} fault rates, 0 included")
    return distinct


@dataclass(frozen=True)
class Plan:
    """The settings of a certificate, which must be fixed before the held-out examples are seen.

    Attributes:
        delta: The chance that any bound in the certificate fails. Half is for the Clopper–Pearson
            bounds, in equal parts, and half for the PAC-Bayes bounds.
        fault_rates: The chances that a bit flips. The first gives the certificate's `bound`.
        bits: n, the model's binary weights.
        examples: |S₁|, the number of held-out examples.
        draws: N, the sample behind the PAC-Bayes bound at each fault rate above 0.
        seed: The seed of the faults and of that sample.
    """

    delta: float
    fault_rates: tuple[float, ...]
    bits: int
    examples: int
    draws: int
    seed: int

    def __post_init__(self) -> None:
        vars(self).update(
            delta=confidence(self.delta),
            fault_rates=checked_rates(self.fault_rates),
            bits=whole("bits", self.bits, 1),
            examples=whole("the number of held-out examples", self.examples, 1),
            draws=whole("draws", self.draws, 1, MOST_DRAWS),
            seed=whole("seed", self.seed),
        )

    @property
    def distances(self) -> list[int]:
        return [d for d in DISTANCES if d <= self.bits / 2]

    @property
    def grid(self) -> list[float]:
        """The flip rates of the PAC-Bayes priors: each fault rate, and d/n for each distance d."""
        return sorted({*self.fault_rates, *(d / self.bits for d in self.distances)})

    def clopper_pearson(self, errors: int) -> dict[str, Any]:
        delta = self.delta / (2 * len(self.fault_rates))
        bound = clopper_pearson(errors, self.examples, delta)
        return {"errors": errors, "trials": self.examples, "delta": delta, "bound": bound}

    def pac_bayes(self, errors: float, rate: float, distance: int) -> dict[str, Any]:
        """Return the PAC-Bayes bound and its terms, for a model `distance` bits from the prior.

        `errors` were counted at the fault rate `rate`. Half of this bound's δ covers every
        posterior at once, and half the sampling at all rates.
        """
        delta, trials = self.delta / 2, self.draws if rate else self.examples
        # With no faults the classifier is fixed, so its error on S₁ is counted, not sampled.
        sampling = math.log(2 * (len(self.fault_rates) - 1) / delta) / trials if rate else 0.0
        held_out_error = kl_inverse(errors / trials, sampling)
        kl, prior_rate = min((flip_kl(self.bits, distance, rate, p), p) for p in self.grid)
        union = math.log(4 * len(self.grid) * math.sqrt(self.examples) / delta)
        complexity = (kl + union) / self.examples
        return {
            "errors": errors,
            "trials": trials,
            "delta": delta,
            "sampling_term": sampling,
            "held_out_error": held_out_error,
            "distance": distance,
            "prior_rate": prior_rate,
            "kl": kl,
            "complexity_term": complexity,
            "bound": kl_inverse(held_out_error, complexity),
        }


@dataclass(frozen=True)
class Claim:
    """A certificate's claim that, at one fault rate, the true error is at most `bound`.

    That is the lesser of a Clopper–Pearson and a PAC-Bayes bound.

    Attributes:
        fault_rate: The chance that each binary weight flips, anew for each input.
        bound: The bound on the error, from 0 to 1.
        flips: The claim is about the model with these bits flipped. Usually there are none.
        clopper_pearson: That bound's terms. It is about the model as it is.
        pac_bayes: That bound's terms. It is about the model with the certificate's `flips`.
    """

    fault_rate: float
    bound: float
    flips: tuple[int, ...]
    clopper_pearson: dict[str, Any]
    pac_bayes: dict[str, Any]


@dataclass(frozen=True)
class Certificate:
    """Bounds on a model's true error, which all hold together with probability 1 − δ.

    `bound_error` makes one, and the bounds are in `claims`.
    """

    _plan: Plan
    _flips: tuple[int, ...]
    _errors: tuple[tuple[int, int], ...]  # At each rate: for Clopper–Pearson, and for PAC-Bayes.

    def __repr__(self) -> str:
        return f"<Certificate: {self.statement}>"

    @property
    def delta(self) -> float:
        """The chance that any claim is wrong."""
        return self._plan.delta

    @property
    def flips(self) -> tuple[int, ...]:
        """The positions of the bits that the PAC-Bayes bounds chose to flip, for `flipped`."""
        return self._flips

    @cached_property
    def claims(self) -> list[Claim]:
        """One `Claim` for each fault rate, in the order named. Rate 0 is always among them."""
        claims = []
        for rate, (fixed, sampled) in zip(self._plan.fault_rates, self._errors, strict=True):
            exact = self._plan.clopper_pearson(fixed)
            adapted = self._plan.pac_bayes(sampled, rate, len(self._flips))
            flips = self._flips if adapted["bound"] < exact["bound"] else ()
            claims.append(Claim(rate, min(exact["bound"], adapted["bound"]), flips, exact, adapted))
        return claims

    @property
    def bound(self) -> float:
        """The bound on the error at the first fault rate named, or with no faults if none was."""
        return self.claims[0].bound

    @property
    def statement(self) -> str:
        """The first claim and its assumptions, in plain English."""
        rate, bound, flips = self.claims[0].fault_rate, self.bound, self.claims[0].flips
        model = f"the model with {len(flips)} chosen bits flipped" if flips else "the model"
        faults = (
            f", when each of its {self._plan.bits:,} binary weights flips with chance {rate:g}, "
            "independently and anew for each input"
        )
        return (
            f"With probability at least 1 − {self.delta:g}, {model} gets at most "
            f"{math.ceil(bound * 1e4) / 1e4:.2%} of new examples wrong{faults if rate else ''}. "
            f"That takes the {self._plan.examples:,} held-out examples and the new ones to be "
            "independent draws from one distribution, none of which shaped the trained model."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the certificate with every term of its bounds, as plain data for JSON."""
        return {
            "format": version_of("certificate"),
            "bound": self.bound,
            "statement": self.statement,
            **asdict(self._plan),
            "fault_rates": list(self._plan.fault_rates),
            "grid": self._plan.grid,
            "flips": list(self._flips),
            "claims": [asdict(claim) | {"flips": list(claim.flips)} for claim in self.claims],
        }

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "Certificate":
        """Rebuild a certificate from `to_dict`'s result, and check its arithmetic.

        It raises `InputError` unless the terms follow from the counts. `recheck` tests the counts.
        """
        with reported_as("the certificate is damaged: certify again"):
            record = upgraded("certificate", record["format"], dict(record), "this certificate")
            record["format"] = version_of("certificate")
            plan = Plan(**{field.name: record[field.name] for field in fields(Plan)})
            flips = sorted({whole("a flip", bit, 0, plan.bits - 1) for bit in record["flips"]})
            errors = tuple(
                (claim["clopper_pearson"]["errors"], claim["pac_bayes"]["errors"])
                for claim in record["claims"]
            )
            certificate = cls(plan, tuple(flips), errors)
            derived = certificate.to_dict()
            wrong = next((k for k in derived if not _agree(record[k], derived[k])), None)
        if wrong:
            raise InputError(f"the certificate's {wrong!r} does not follow from its counts")
        return certificate


def _agree(stored: Any, derived: Any) -> bool:
    """Say whether a stored value matches the derived one, up to rounding and extra stored keys."""
    if isinstance(derived, dict):
        return all(_agree(stored[key], value) for key, value in derived.items())
    if isinstance(derived, list):
        return len(stored) == len(derived) and all(map(_agree, stored, derived))
    if isinstance(derived, float):
        return math.isclose(stored, derived, rel_tol=1e-9, abs_tol=1e-12)
    return bool(stored == derived)
