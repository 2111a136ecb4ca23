import numpy as np
import pytest
from support import Guarded

from boldsam.kernels.packing import expand_bits, keep_where, pack_filters, pack_rows

EDGES = np.array([0.0, -0.0, 1.0, -1.0, 1.0000001, -1e-40, np.inf, -np.inf, 0.3], np.float32)


def packed(mask):
    padded = np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, -mask.shape[-1] % 32)])
    return np.ascontiguousarray(np.packbits(padded, axis=-1, bitorder="little")).view("<u4")


@pytest.mark.parametrize("channels", [1, 31, 32, 33, 100])
def test_signs_and_window_survive_a_round_trip(channels):
    x = np.random.default_rng(0).choice(EDGES, (20, channels))
    signs, window = pack_rows(x)
    np.testing.assert_array_equal(signs, packed(x >= 0))
    np.testing.assert_array_equal(window, packed(abs(x) <= 1))

    out = Guarded(x.shape, np.int32)
    expand_bits(signs, 7, -3, out.array)
    keep_where(window, out.array)
    np.testing.assert_array_equal(out.checked(), np.where(x >= 0, 7, -3) * (abs(x) <= 1))


def test_filters_pack_alike_in_any_memory_layout():
    weights = np.random.default_rng(0).choice(np.float32([-1, 1]), (5, 3, 2, 40))
    expected = packed(weights.reshape(5, 6, 40) > 0)
    channels_last = weights.transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(pack_filters(channels_last), expected)
    np.testing.assert_array_equal(pack_filters(channels_last.copy()), expected)
