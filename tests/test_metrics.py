import numpy as np
import pytest
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss, roc_auc_score

from boldsam import metrics
from boldsam.errors import InputError


def test_accuracy_and_likelihood_agree_with_scikit_learn():
    generator = np.random.default_rng(0)
    p, y = generator.dirichlet([1] * 4, 200), generator.integers(4, size=200)
    assert metrics.accuracy(p, y) == accuracy_score(y, p.argmax(1))
    assert metrics.negative_log_likelihood(p, y) == pytest.approx(log_loss(y, p))


def test_calibration_error_by_hand():
    # (0.5, 0.75] holds one right of two at a mean 0.675; (0.75, 1] holds two right at 0.9.
    p = [[0.75, 0.25], [0.4, 0.6], [0.2, 0.8], [1.0, 0.0]]
    error = metrics.expected_calibration_error(p, [0, 0, 1, 0], bins=4)
    assert error == pytest.approx((0.175 + 0.1) / 2)


@pytest.mark.parametrize(
    ("p", "y"), [([[2.0, -1.0]], [0]), ([[0.5, 0.5]], [2]), ([[0.5, 0.5]], [0, 1])]
)
def test_logits_and_stray_labels_are_refused(p, y):
    with pytest.raises(InputError):
        metrics.accuracy(p, y)


def random_predictions(*shape):
    generator = np.random.default_rng(0)
    return generator.dirichlet(np.ones(shape[-1]), shape[:-1]), generator.integers(
        shape[-1], size=shape[-2]
    )


def test_calibration_and_auroc_agree_with_scikit_learn():
    p, y = random_predictions(500, 4)
    right, confidence = p.argmax(1) == y, p.max(1)
    each_class = [brier_score_loss(y == c, p[:, c]) for c in range(4)]
    assert metrics.brier_score(p, y) == pytest.approx(sum(each_class))
    bins, curve = metrics.reliability(p, y), calibration_curve(right, confidence, n_bins=20)
    filled = bins.examples > 0
    np.testing.assert_allclose((bins.accuracy[filled], bins.confidence[filled]), curve)
    counts = np.histogram(confidence, 20, (0, 1))[0]
    ece = counts[counts > 0] @ np.abs(curve[0] - curve[1]) / 500
    assert metrics.expected_calibration_error(p, y) == pytest.approx(ece)
    tied = confidence.round(1)
    assert metrics.auroc(tied[~right], tied[right]) == pytest.approx(roc_auc_score(right, tied))


def test_entropy_splits_as_scipy_says():
    draws, _ = random_predictions(5, 30, 4)
    found = metrics.average(iter(draws))
    np.testing.assert_allclose(found.entropy, stats.entropy(draws.mean(0), axis=1))
    np.testing.assert_allclose(found.aleatoric, stats.entropy(draws, axis=2).mean(0))
    divergences = stats.entropy(draws, draws.mean(0, keepdims=True), axis=2)
    np.testing.assert_allclose(found.epistemic, divergences.mean(0))
    certain = metrics.average([[[1, 0]], [[0, 1]]])
    assert (certain.aleatoric, certain.epistemic) == pytest.approx((0, np.log(2)))
