import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Guarded, signs

from boldsam.kernels import gradients
from boldsam.kernels.convolution import Window, kernel_names, xnor_convolve
from boldsam.kernels.packing import pack_filters, pack_rows


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


windows = st.builds(Window, pairs(1, 3), pairs(1, 3), pairs(0, 3), pairs(1, 2))
counts = st.sampled_from([1, 5, 31, 32, 33, 64, 70, 150])


def bits_of(x, groups=1):
    rows = x.permute(0, 2, 3, 1).contiguous().numpy()
    return pack_rows(rows.reshape(-1, x.shape[1] // groups))[0].reshape(*rows.shape[:3], groups, -1)


def conv(x, weight, window, groups=1):
    return F.conv2d(x, weight, None, window.stride, window.padding, window.dilation, groups)


def assert_counts_exactly(x, weight, window, groups=1, **options):
    expected = conv(x.double(), weight.double(), window, groups).permute(0, 2, 3, 1)
    out = Guarded(expected.shape)
    filters = pack_filters(weight.numpy())
    xnor_convolve(bits_of(x, groups), filters, weight.shape[1], window, out.array, **options)
    np.testing.assert_array_equal(out.checked(), expected)


@pytest.mark.parametrize("name", kernel_names())
@given(windows, pairs(5, 9), counts, counts, st.integers(1, 3), st.integers(1, 3))
@settings(max_examples=60)
def test_counts_equal_torch(name, window, image, channels, filters, groups, batch):
    x = signs(batch, channels * groups, *image)
    weight = signs(filters * groups, channels, *window.size)
    assert_counts_exactly(x, weight, window, groups, kernel_name=name)


@pytest.mark.parametrize("name", kernel_names())
def test_nothing_but_mismatches_overflows_no_counter(name):
    x, weight = torch.ones(1, 8000, 3, 3), -torch.ones(3, 8000, 3, 3)
    assert_counts_exactly(x, weight, Window((3, 3)), kernel_name=name)


def test_threads_share_a_large_convolution():
    window = Window((3, 3), padding=(1, 1))
    assert_counts_exactly(signs(9, 128, 21, 21), signs(192, 128, 3, 3), window, threads=3)


def test_an_output_of_the_wrong_shape_never_reaches_the_kernel():
    filters, out = pack_filters(signs(2, 4, 1, 1).numpy()), np.empty((1, 2, 2, 2), np.float32)
    with pytest.raises(ValueError, match="shapes do not fit"):
        xnor_convolve(bits_of(signs(1, 4, 3, 3)), filters, 4, Window(), out)


def kernel_gradients(grad, x, weight, window, threads):
    grad = grad.permute(0, 2, 3, 1).contiguous().numpy()
    to_input = Guarded(x.permute(0, 2, 3, 1).shape)
    to_weight = Guarded(weight.flatten(2).shape)
    gradients.input_gradient(grad, pack_filters(weight.numpy()), window, to_input.array, threads)
    gradients.weight_gradient(grad, bits_of(x)[..., 0, :], window, to_weight.array, threads)
    return to_input.checked().transpose(0, 3, 1, 2), to_weight.checked().reshape(weight.shape)


def assert_gradients_exactly(x, weight, window):
    """Sums of small whole numbers are exact in any order."""
    leaves = x.double().requires_grad_(), weight.double().requires_grad_()
    out = conv(*leaves, window)
    grad = torch.randint(-20, 20, out.shape).float()
    expected = torch.autograd.grad(out, leaves, grad.double())
    for ours, theirs in zip(kernel_gradients(grad, x, weight, window, 2), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@given(windows, pairs(5, 8), counts, counts, st.sampled_from([1, 7, 32, 41]))
@settings(max_examples=60)
def test_gradients_equal_torch(window, image, channels, filters, batch):
    x, weight = signs(batch, channels, *image), signs(filters, channels, *window.size)
    assert_gradients_exactly(x, weight, window)


@pytest.mark.parametrize("stride", [1, 2])
def test_gradients_of_an_image_that_is_cut_into_bands(stride):
    window = Window((3, 3), (stride, stride), (1, 1))
    assert_gradients_exactly(signs(33, 40, 37, 29), signs(8, 40, 3, 3), window)


def test_threads_change_no_bit_of_a_gradient():
    operands = torch.randn(70, 40, 20, 20), signs(70, 64, 20, 20), signs(40, 64, 3, 3)
    window = Window((3, 3), padding=(1, 1))
    one, many = (kernel_gradients(*operands, window, threads) for threads in (1, 3))
    np.testing.assert_array_equal(one[0], many[0])
    np.testing.assert_array_equal(one[1], many[1])
