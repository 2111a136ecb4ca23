import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same
from torch import nn

from boldsam.backends.count_norm import CountNorm
from boldsam.backends.prelu import PReLU
from boldsam.errors import InputError
from boldsam.nn import (
    BoolConv2d,
    BoolLinear,
    LatentConv2d,
    LatentLinear,
    plain_torch,
    real_activations,
)

both_paths = pytest.mark.parametrize("plain", [False, True], ids=["tuned", "plain"])


def straight_through(x):
    """The reference: exactly sign(x) forward, and the identity backward where |x| <= 1."""
    passing = torch.where(x.abs() <= 1, x, 0)
    return torch.where(x >= 0, 1, -1) + (passing - passing.detach())


def two_bit_thirds(x):
    """The reference for two bits: three times the level, and a clamp's gradient."""
    passing = 3 * torch.where(x.abs() <= 1, x, 0)
    edges = torch.tensor([-2 / 3, 0, 2 / 3]).to(x.dtype)
    return 2 * (x[..., None] >= edges).sum(-1) - 3 + (passing - passing.detach())


def results(layer, x, grad, before=lambda x: x):
    x = x.clone().requires_grad_()
    out = layer(before(x))
    return [t.float() for t in (out, *torch.autograd.grad(out, [x, *layer.parameters()], grad))]


def assert_equals_stock_layer(layer, stock, x):
    """With whole-number gradients every sum is exact, so nothing may differ."""
    if layer.bias is not None:
        layer.bias.data.mul_(100).round_()
    stock.double().load_state_dict(layer.state_dict())
    grad = torch.randint(-9, 9, stock(x.double()).shape)
    expected = results(stock, x.double(), grad.double(), straight_through)
    for plain in (False, True):
        with plain_torch(plain):
            assert_same(results(layer, x, grad.float()), expected)


def operators(work):
    with torch.profiler.profile() as profile:
        work()
    return {event.key for event in profile.key_averages()}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=80)
@given(
    st.sampled_from([1, 3, 32, 40]),
    st.sampled_from([1, 16, 70]),
    st.fixed_dictionaries(
        {
            "kernel_size": st.sampled_from([1, 2, 3, (1, 3)]),
            "stride": st.sampled_from([1, 2, (2, 1)]),
            "padding": st.sampled_from([0, 1, (2, 0), "same", "valid"]),
            "dilation": st.sampled_from([1, 2]),
            "groups": st.sampled_from([1, 2]),
            "bias": st.booleans(),
            "padding_mode": st.sampled_from(["zeros", "zeros", "reflect", "circular"]),
        }
    ),
    st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_a_convolution_equals_the_stock_one_on_signs(inputs, outputs, options, layout):
    if options["padding"] == "same":
        options["stride"] = 1
    sizes = inputs * options["groups"], outputs * options["groups"]
    layer = BoolConv2d(*sizes, **options).to(memory_format=layout)
    x = torch.randn(2, sizes[0], 7, 6).to(memory_format=layout)
    assert_equals_stock_layer(layer, nn.Conv2d(*sizes, **options), x)


@pytest.mark.parametrize("shape", [(70,), (3, 70), (2, 3, 70), (0, 70)])
def test_a_dense_layer_equals_the_stock_one_on_signs(shape):
    assert_equals_stock_layer(BoolLinear(70, 9, bias=True), nn.Linear(70, 9), torch.randn(shape))


@pytest.mark.parametrize(
    ("ours", "stock", "arguments", "shape"),
    [
        (BoolConv2d, nn.Conv2d, (40, 50, 3, 2, 1), (35, 40, 13, 12)),
        (BoolLinear, nn.Linear, (200, 130), (20, 35, 200)),
    ],
)
def test_a_large_layer_runs_on_kernels_alone_and_exactly(ours, stock, arguments, shape):
    layer, x = ours(*arguments), torch.randn(shape, requires_grad=True)
    assert_equals_stock_layer(layer, stock(*arguments, bias=False), x.detach())
    ran = operators(lambda: layer(x).sum().backward())
    assert {"boldsam::xnor_product", "boldsam::input_gradient", "boldsam::weight_gradient"} <= ran
    assert not {"aten::mm", "aten::convolution", "aten::convolution_backward"} & ran
    with plain_torch():
        assert not any("boldsam" in name for name in operators(lambda: layer(x).sum().backward()))


@both_paths
@pytest.mark.parametrize(
    ("ours", "stock", "arguments", "shape"),
    [
        (BoolConv2d, nn.Conv2d, (80, 12, 3, 2, 1, 1, 2), (2, 80, 7, 6)),
        (BoolConv2d, nn.Conv2d, (40, 50, 3, 2, 1), (35, 40, 13, 12)),
        (BoolLinear, nn.Linear, (70, 9), (2, 3, 70)),
    ],
    ids=["grouped", "tabled", "dense"],
)
def test_two_bits_give_exact_thirds(ours, stock, arguments, shape, plain):
    layer, stock = ours(*arguments, activation_bits=2), stock(*arguments, bias=False).double()
    stock.load_state_dict(layer.state_dict())
    x = torch.randint(-8, 9, shape) / 6  # Each edge between levels is among these.
    grad = torch.randint(-9, 9, layer(x).shape)
    counts, to_input, to_weight = results(stock, x.double(), grad.double(), two_bit_thirds)
    with plain_torch(plain):
        found = results(layer, x, grad.float())
    assert_same(found[:2], [counts * (1 / 3), to_input / 3])
    torch.testing.assert_close(found[2], to_weight / 3, rtol=0, atol=0.01)


@both_paths
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_the_edges_between_levels_are_the_same_in_every_precision(plain, dtype):
    layer = BoolLinear(1, 1, activation_bits=2).to(dtype)
    layer.weight.data.fill_(1)
    edges = torch.tensor([-2 / 3, -0.0, 2 / 3]).to(dtype)
    x = torch.cat([edges, edges.nextafter(edges - 1), edges.nextafter(edges + 1)])[:, None]
    with plain_torch(plain):
        assert_same((3 * layer(x)).round().double(), two_bit_thirds(x.double()))


def test_two_bits_work_under_autocast_the_compiler_and_real_activations():
    layer, x = BoolConv2d(600, 8, 1, activation_bits=2), torch.randn(2, 600, 3, 3)
    grad = torch.randint(-3, 3, (2, 8, 3, 3)).float()
    expected = results(layer, x, grad)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    assert_same(results(compiled, x, grad), expected)
    for plain in (False, True):
        with plain_torch(plain), torch.autocast("cpu", torch.bfloat16):
            assert_same(results(layer, x, grad)[:2], expected[:2])
    with real_activations(layer):
        assert_same(layer(x), F.conv2d(x.clamp(-1, 1), layer.weight))


@pytest.mark.parametrize("options", [{"activation_bits": 3}, {"binarize_input": False}])
def test_activation_bits_are_checked(options):
    with pytest.raises(InputError, match="activation_bits"):
        BoolLinear(2, 2, **{"activation_bits": 2} | options)


def test_real_gradients_differ_between_the_paths_by_rounding_alone():
    layer, x = BoolConv2d(32, 32, 3, padding=1), torch.randn(32, 32, 8, 8)
    grad = torch.randn_like(x)
    with plain_torch():
        expected = results(layer, x, grad)
    torch.testing.assert_close(results(layer, x, grad), expected, rtol=0, atol=2e-3)


@both_paths
def test_zero_and_negative_zero_count_as_plus_one(plain):
    layer = BoolLinear(40, 1)
    layer.weight.data.fill_(1)
    with plain_torch(plain):
        assert layer(torch.tensor([0.0, -0.0] * 20)).item() == 40


@both_paths
def test_counts_stay_exact_under_autocast(plain):
    layer = BoolLinear(1302, 1)
    layer.weight.data.fill_(1)
    with plain_torch(plain), torch.autocast("cpu", torch.bfloat16):
        count = layer(torch.ones(1, 1302, dtype=torch.bfloat16))
    count.backward()
    assert (count.dtype, count.item()) == (torch.float32, 1302)
    assert_same(layer.weight.grad, torch.ones(1, 1302))


def test_real_input_is_not_binarised():
    x = torch.randn(2, 3, 5, 5)
    conv, dense = BoolConv2d(3, 4, 3, binarize_input=False), BoolLinear(5, 4, binarize_input=False)
    assert_same(conv(x), F.conv2d(x, conv.weight))
    assert_same(dense(x), F.linear(x, dense.weight))


def test_two_bits_an_input_are_saved_for_backward():
    layer, x, saved = BoolConv2d(64, 8, 1), torch.randn(4, 64, 16, 16, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        layer(x)
    assert sum(t.nbytes for t in saved if t is not layer.weight) == (2 * x.numel() + 64 * 8) // 8


def test_a_write_that_torch_cannot_see_changes_the_output():
    layer, x = BoolLinear(33, 4), torch.randn(2, 33)
    before = layer(x)
    layer.weight.detach().numpy()[...] *= -1
    assert_same(layer(x), -before)


@pytest.mark.parametrize(
    ("boolean", "latent", "arguments"),
    [(BoolLinear, LatentLinear, (6, 4)), (BoolConv2d, LatentConv2d, (6, 4, 3))],
)
def test_a_latent_twin_has_the_same_signs_outputs_and_gradients(boolean, latent, arguments):
    layers = []
    for kind in (boolean, latent):
        torch.manual_seed(1)
        layers.append(kind(*arguments))
    x = torch.randn(2, 6, 6, 6)
    grad = torch.randn_like(layers[0](x))
    assert layers[1].weight.abs().max() < 1
    assert_same(results(layers[1], x, grad), results(layers[0], x, grad))


def test_latent_weights_are_clipped_by_training_and_not_by_evaluation():
    layer = LatentLinear(2, 1)
    layer.weight.data = torch.tensor([[3.0, -0.5]])
    layer.eval()(torch.ones(2))
    assert layer.weight.tolist() == [[3.0, -0.5]]
    layer.train()(torch.ones(2))
    assert layer.weight.tolist() == [[1.0, -0.5]]


@both_paths
def test_a_weight_that_a_stock_optimizer_moved_is_named(plain):
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(BoolLinear(4, 2)))
    model(torch.randn(3, 4)).sum().backward()
    torch.optim.Adam(model.parameters()).step()
    with plain_torch(plain), pytest.raises(InputError, match=r"'1\.0\.weight' must hold only ±1"):
        model(torch.randn(3, 4))


def test_a_float_checkpoint_is_refused_by_name():
    model = nn.Sequential(BoolLinear(4, 2))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(InputError, match=r"'0\.weight' must hold only ±1"):
        model.load_state_dict(nn.Sequential(nn.Linear(4, 2, bias=False)).state_dict())
    assert_same(model.state_dict(), before)


@pytest.mark.parametrize("shape", [(1, 5, 8, 8), (1, 4, 2, 8), (4, 8)])
def test_an_input_of_the_wrong_shape_never_reaches_a_kernel(shape):
    with pytest.raises(InputError, match="cannot take an input of shape"):
        BoolConv2d(4, 4, 3)(torch.ones(shape))


def test_second_derivatives_agree_between_the_paths():
    model = nn.Sequential(BoolConv2d(32, 32, 3, padding=1), CountNorm(32), PReLU(32))
    x, found = torch.randn(32, 32, 8, 8, requires_grad=True), []
    for plain in (False, True):
        with plain_torch(plain):
            (grad,) = torch.autograd.grad(model(x).pow(3).mean(), x, create_graph=True)
            found.append(torch.autograd.grad(grad.square().sum(), list(model.parameters())))
    for tuned, plain in zip(*found, strict=True):
        assert (tuned - plain).norm() < 1e-4 * plain.norm()


@pytest.mark.parametrize("shape", [(3, 5), (2, 33, 3, 4), (40, 64, 15, 15)])
def test_the_fast_prelu_equals_the_stock_one(shape):
    torch.set_num_threads(2)
    ours, stock = PReLU(shape[1]), nn.PReLU(shape[1])
    ours.weight.data = stock.weight.data = torch.randint(-8, 8, shape[1:2]) / 4
    x, grad = torch.randint(-5, 5, (2, *shape)).float()
    assert_same(results(ours, x, grad), results(stock, x, grad))


@pytest.mark.parametrize("shape", [(3, 5, 2, 2), (40, 64, 15, 15)])
@pytest.mark.parametrize("unit", [1, 0.25, 1000], ids=["counts", "fractions", "too large"])
def test_the_norm_of_counts_equals_the_stock_one(shape, unit):
    torch.set_num_threads(2)
    ours, stock = CountNorm(shape[1]), nn.BatchNorm2d(shape[1]).double()
    nn.init.normal_(ours.weight)
    stock.load_state_dict(ours.state_dict())
    x, grad = torch.randint(60, 120, shape).float() * unit, torch.randn(shape)
    expected = results(stock, x.double(), grad.double())
    for found, exact in zip(results(ours, x, grad), expected, strict=True):
        assert (found - exact).norm() < 1e-4 * exact.norm()
    torch.testing.assert_close(ours.state_dict(), stock.float().state_dict(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("batch", [2, 32], ids=["small", "tabled"])
def test_torch_compile_traces_the_whole_layer(batch):
    layer, x = BoolConv2d(32, 32, 3, padding=1), torch.randn(batch, 32, 8, 8)
    grad = torch.randint(-9, 9, x.shape).float()
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    assert_same(results(compiled, x, grad), results(layer, x, grad))


@pytest.mark.gpu
def test_cuda_gives_the_counts_and_gradients_of_the_cpu():
    layer, x = BoolConv2d(40, 8, 3, padding=1), torch.randn(4, 40, 6, 6)
    grad = torch.randint(-9, 9, (4, 8, 6, 6)).float()
    expected = results(layer, x, grad)
    found = [t.cpu() for t in results(layer.cuda(), x.cuda(), grad.cuda())]
    assert_same(found[0], expected[0])
    torch.testing.assert_close(found, expected, rtol=0, atol=0.05)


def test_torchs_transformer_layer_does_not_bypass_a_boolean_layer():
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 3, 8)
    layer.linear1 = BoolLinear(8, 16, bias=True)
    expected = layer(x)
    with torch.no_grad():
        torch.testing.assert_close(layer(x), expected, atol=1e-4, rtol=0)
