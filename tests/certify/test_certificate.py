"""The certificate on a task whose true risk is a finite sum."""

import json
import math
from itertools import product

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from boldsam import bounds
from boldsam.certify import Certificate, bound_error, recheck
from boldsam.errors import InputError
from boldsam.migrations.formats import MIGRATIONS
from boldsam.nn import BoolLinear

CELLS, DELTA, RATE, REPEATS = 40, 0.1, 0.05, 200
# An example is a cell, drawn uniformly, and its label is 1 with the cell's chance.
CHANCES = np.linspace(0.3, 0.7, CELLS)


def sample(rng, count):
    cells = rng.integers(CELLS, size=count)
    return np.eye(CELLS, dtype="f")[cells], (rng.random(count) < CHANCES[cells]).astype(int)


def voting(signs, confidence=1.0):
    """One bit for each cell says its class."""
    model = nn.Sequential(BoolLinear(len(signs), 1, binarize_input=False), nn.Linear(1, 2, False))
    model[0].weight.data[0] = torch.as_tensor(signs)
    model[1].weight.data[:, 0] = torch.tensor([-confidence, confidence])
    return model


def majority(inputs, labels):
    return np.where((2 * labels - 1) @ inputs >= 0, 1.0, -1.0)


def true_risk(signs, flips, rate):
    says_one = (signs > 0) ^ np.isin(np.arange(CELLS), flips)
    clean = np.where(says_one, 1 - CHANCES, CHANCES).mean()
    return (1 - rate) * clean + rate * (1 - clean)


def failures(prior_sees_s1):
    """The share of repeats in which any bound of the certificate is below the true risk."""
    failed = 0
    for seed in range(REPEATS):
        rng = np.random.default_rng(seed)
        s0, s1 = sample(rng, 80), sample(rng, 80)
        signs = majority(*(s1 if prior_sees_s1 else s0))
        found = bound_error(voting(signs), *s1, delta=DELTA, fault_rates=RATE, draws=60, seed=seed)
        failed += any(
            claim.bound < true_risk(signs, claim.flips, claim.fault_rate)
            or claim.clopper_pearson["bound"] < true_risk(signs, (), claim.fault_rate)
            or claim.pac_bayes["bound"] < true_risk(signs, found.flips, claim.fault_rate)
            for claim in found.claims
        )
    return failed / REPEATS


@pytest.mark.slow
def test_it_holds_as_often_as_it_says():
    assert failures(prior_sees_s1=False) <= DELTA


@pytest.mark.slow
def test_a_prior_that_saw_s1_fails_that_test():
    assert failures(prior_sees_s1=True) > 2 * DELTA


@pytest.fixture
def mendable():
    """Sixteen of the model's bits are wrong, and the labels have no noise."""
    cells = np.random.default_rng(0).integers(CELLS, size=1500)
    return voting([-1.0] * 16 + [1.0] * 24), np.eye(CELLS, dtype="f")[cells], np.ones(1500, int)


def test_every_term_against_the_formulas(mendable):
    model, inputs, _ = mendable
    found = bound_error(*mendable, delta=0.2, fault_rates=[0.1], draws=2000)
    faulty, clean = found.claims
    assert found.flips == clean.flips == tuple(range(16)) and found.bound == faulty.bound
    assert "16 chosen bits" in found.statement and model[0].weight.sum() == 8

    errors = int(inputs[:, :16].sum())
    assert clean.clopper_pearson["errors"] == errors
    assert stats.binom.cdf(errors, 1500, clean.clopper_pearson["bound"]) == pytest.approx(0.2 / 4)

    grid = [0, 1 / 40, 0.1, 16 / 40]
    union = math.log(4 * len(grid) * math.sqrt(1500) / 0.1)
    kl = -24 * math.log(0.6) - 16 * math.log(0.4)
    assert clean.bound == pytest.approx(1 - math.exp(-(kl + union) / 1500))

    sampled = faulty.pac_bayes["errors"] / 2000
    assert sampled == pytest.approx(0.1, abs=0.025)
    held_out = bounds.kl_inverse(sampled, math.log(2 / 0.1) / 2000)
    kl = bounds.flip_kl(40, 16, 0.1, 0.4)
    assert faulty.bound == pytest.approx(bounds.kl_inverse(held_out, (kl + union) / 1500))


def test_each_example_meets_its_own_faults():
    """With one draw a batch, this one bit would err on none of a batch or on all of it."""
    found = bound_error(
        voting([1.0]), np.ones((250, 1), "f"), [1] * 250, fault_rates=0.5, draws=250
    )
    both = found.claims[0].clopper_pearson, found.claims[0].pac_bayes
    assert all(100 < terms["errors"] < 150 for terms in both)


def test_a_record_is_checked_again(mendable):
    found = bound_error(*mendable, fault_rates=0.1, draws=300)
    record = json.loads(json.dumps(found.to_dict()))
    assert recheck(Certificate.from_dict(record), *mendable) == found
    with pytest.raises(InputError, match="does not hold"):
        recheck(found, voting([-1.0] * 40), *mendable[1:])
    for key, value in product(record, [None, 0.01, "x", [3]]):
        with pytest.raises(InputError):
            Certificate.from_dict(record | {key: value})
    record["claims"][1]["clopper_pearson"]["errors"] -= 50
    with pytest.raises(InputError, match="does not follow from its counts"):
        Certificate.from_dict(record)


def test_an_older_format_is_migrated_and_a_newer_refused(mendable, monkeypatch):
    found = bound_error(*mendable)
    older = found.to_dict()
    older["confidence"] = older.pop("delta")
    with monkeypatch.context() as patch:
        steps = [*MIGRATIONS["certificate"], lambda old: old | {"delta": old["confidence"]}]
        patch.setitem(MIGRATIONS, "certificate", steps)
        assert Certificate.from_dict(older) == found
        newer = found.to_dict()
    with pytest.raises(InputError, match="newer boldsam"):
        Certificate.from_dict(newer)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"delta": 0}, "delta must"),
        ({"delta": 1}, "delta must"),
        ({"fault_rates": 1}, "from 0 to 0.5"),
        ({"fault_rates": np.arange(30) / 100}, "at most 20"),
        ({"draws": 0}, "draws must"),
        ({"model": nn.Linear(CELLS, 2)}, "no binary weights"),
        ({"labels": [1]}, "one class number"),
        ({"labels": [2] * 1500}, "a score for each class"),
    ],
)
def test_a_mistake_is_refused(mendable, change, message):
    with pytest.raises(InputError, match=message):
        bound_error(**dict(zip(("model", "inputs", "labels"), mendable, strict=True)) | change)
