"""The 1,797 handwritten digits that ship inside scikit-learn (Alpaydin and Kaynak, 1998)."""

import numpy as np

from boldsam.data._examples import Data, Examples, numbered


def read_digits() -> Data:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.rint(digits.images * 255 / 16).astype(np.uint8)
    everything = Examples(pixels[..., None], digits.target)
    # The set has no official test part. Every fifth image of each class is one that no seed moves.
    is_test = np.zeros(len(everything), bool)
    for label in range(10):
        is_test[np.flatnonzero(everything.labels == label)[4::5]] = True
    return Data(everything.take(~is_test), everything.take(is_test), numbered(10))
