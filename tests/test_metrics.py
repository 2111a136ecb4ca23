import numpy as np
import pytest
from sklearn.metrics import accuracy_score, log_loss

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
