"""Scaling floats as sensors give them, and encoding a table's columns."""

import numpy as np
import pytest
from support import preprocessing_of

from boldsam.data import Data, Examples
from boldsam.errors import InputError
from boldsam.inputs.arrays.scaling import Scaling
from boldsam.inputs.tables.encoding import Encoding
from boldsam.inputs.tables.rules import rules_for
from boldsam.recipe import Recipe
from boldsam.runs._inputs import with_input_defaults

LABELS = np.arange(400) % 2
# Each has two channels, which the function puts on the last axis.
LAYOUTS = {
    "table": ((400, 2), lambda x: x, {"model": "mlp"}, {}),
    "table with words": ((400, 2), lambda x: x, {"model": "mlp"}, {"columns": "abc"}),
    "series": ((400, 20, 2), lambda x: x, {"time_axis": 1}, {}),
    "array": ((400, 20, 2), lambda x: x.swapaxes(1, 2), {}, {}),
}


def data_of(x, labels=LABELS, **keys):
    examples = Examples(x.astype("f"), labels)
    return Data(examples, examples, "y" if labels.dtype.kind == "f" else "ab", **keys)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.fixture(params=LAYOUTS)
def layout(request):
    """Noise, and a function that fits a scaling to one array and applies it to another."""
    shape, turn, recipe, keys = LAYOUTS[request.param]

    def stored(x):
        return turn(np.c_[x, np.zeros(len(x))] if keys else x).astype("f")

    def scaled(train, x):
        data = data_of(stored(train), **keys, categories={"c": ["w"]} if keys else None)
        return turn(preprocessing_of(data, **recipe)(stored(x)))

    return noise(*shape), scaled


def test_a_channel_that_never_varied_has_no_effect(layout):
    x, scaled = layout
    bench, field = x * [1, 0] + [0, 3300.1], x * [1, 50] + [0, 3290]
    assert np.array_equal(scaled(bench, field), scaled(bench, bench))
    assert scaled(bench, field)[..., 0].std() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("wild", [-9999, 65535, 3.4e38, np.geomspace(1e4, 1e20, 20)])
def test_wild_readings_keep_off_the_scale_and_count_as_the_mean(layout, wild):
    x, scaled = layout
    marked = x.copy()
    marked.reshape(400, -1)[:20, 0] = wild
    np.testing.assert_allclose(scaled(marked, x), scaled(x, x), atol=0.1)
    for train in (x, marked):
        assert not scaled(train, marked).reshape(400, -1)[:20, 0].any()


def test_a_marker_that_tells_the_class_stays_visible_and_keeps_off_the_scale(layout):
    x, scaled = layout
    x.reshape(400, -1)[1:40:2, 0] = -9999
    found = scaled(x, x)
    assert found.reshape(400, -1)[1:40:2, 0].max() < found[40:, ..., 0].min() - 2
    assert found[40:, ..., 0].std() > 0.3


@pytest.mark.parametrize("told_by", ["presence", "size"])
def test_spikes_that_carry_the_label_survive_beside_a_marker(layout, told_by):
    x, scaled = layout
    rows = np.arange(1, 40, 2) if told_by == "presence" else np.arange(30)
    x.reshape(400, -1)[rows, 0] = 200 + 400 * LABELS[rows] + rows
    expected = (x - x[..., 0].mean()) / x[..., 0].std()
    x.reshape(400, -1)[-2:, 0] = 1e9
    np.testing.assert_allclose(scaled(x, x)[:-2, ..., 0], expected[:-2, ..., 0], atol=0.1)


def test_heavy_tails_and_a_rare_flag_are_only_standardised(layout):
    x, scaled = layout
    x = np.stack([np.exp(2 * x[..., 0]), x[..., 1] > 2], axis=-1)
    others = tuple(range(x.ndim - 1))
    np.testing.assert_allclose(scaled(x, x), (x - x.mean(others)) / x.std(others), atol=1e-4)


def test_a_scaling_without_limits_clips_only_what_would_overflow():
    found = Scaling([1.0], [2.0**-10], None)(np.array([[1025], [3e38]], "f"))
    assert found[:, 0].tolist() == [2**20, pytest.approx(1e20)]


@pytest.mark.parametrize("limits", [[[0, 1, 2, 3]], [[-1, 0, 1]], [[0, 0, 0, "0"]], [], 3])
def test_damaged_limits_do_not_fit(limits):
    assert "limits" in Scaling([0.0], [1.0], None, limits).flaw((1,))


def test_a_thermometer_has_a_step_for_rare_spikes_that_carry_the_label():
    x = noise(3000, 1).astype("f")
    labels = (x[:, 0] > np.sort(x[:, 0])[-11]).astype(int)
    top = Encoding(None, rules_for(x, labels, {}, as_signs=True))(x)[:, -1]
    assert np.array_equal(top > 0, labels)


@pytest.mark.parametrize(
    ("columns", "given", "keys", "model"),
    [
        (3, {}, {}, "mlp-binary"),
        (3, {"budget": 4096}, {"columns": "abc"}, "mlp-binary"),
        (3, {}, {"standardize": False}, None),
        (3, {"teacher": "custom"}, {}, None),
        (200, {}, {}, None),
    ],
)
def test_a_narrow_table_of_numbers_gets_thermometers(columns, given, keys, model):
    recipe = with_input_defaults(Recipe(**given), data_of(noise(400, columns), **keys), {})
    assert recipe.to_dict().get("model") == model


def test_all_words_are_kept_or_else_those_that_tell_the_label():
    codes = np.arange(4000) // 4
    labels = np.where(codes >= 900, 1, np.arange(4000) % 2)
    names = [f"shop {code}" for code in range(1000)]
    data = data_of(codes[:, None], labels, columns=["shop"], categories={"shop": names})
    assert len(preprocessing_of(data).words["shop"]) == 1000
    with pytest.warns(UserWarning, match="3,600 of the 4,000 training rows lose their word"):
        cut = preprocessing_of(data, budget=1200)
    assert list(cut.words["shop"]) == names[900:]


@pytest.mark.parametrize("marker", [-9999, 65535, 3.4e38])
def test_a_marker_for_a_measured_label_is_refused_and_a_heavy_tail_is_not(marker):
    labels = np.exp(noise(400))
    labels[7] = 12345
    assert with_input_defaults(Recipe(), data_of(noise(400, 2), labels), {}).task == "regression"
    labels[:3] = marker
    with pytest.raises(InputError, match=r"in 6 examples.*failed reading"):
        with_input_defaults(Recipe(), data_of(noise(400, 2), labels), {})
