import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boldsam.kernels.selection import Layer, top_variation


def assert_picks_as_a_stable_sort(sizes, k, levels, threads=1):
    generator = np.random.default_rng(sum(sizes))
    weights = generator.choice(np.float32([-1, 1]), sum(sizes))
    grads = generator.integers(-levels, levels + 1, sum(sizes)).astype(np.float32)
    edges = np.cumsum([0, *sizes]).tolist()
    layers = [
        Layer(weights[start : start + size], grads[start : start + size], start)
        for start, size in zip(edges, sizes, strict=False)
    ]
    expected = np.sort(np.argsort(weights * grads, kind="stable")[:k])
    np.testing.assert_array_equal(top_variation(layers, k, threads), expected)


@given(st.lists(st.integers(1, 900), min_size=1, max_size=4), st.floats(0, 1), st.integers(0, 999))
def test_ties_go_to_the_lower_position(sizes, share, levels):
    assert_picks_as_a_stable_sort(sizes, max(1, int(share * sum(sizes))), levels)


def test_threads_pick_the_same_bits(monkeypatch):
    monkeypatch.setattr("boldsam.kernels.selection._GRAIN", 1 << 20)
    assert_picks_as_a_stable_sort([1_500_000, 700_001], 500, levels=3000, threads=2)
