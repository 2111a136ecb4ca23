"""Rounded gradients, on every instruction set that this CPU can run."""

import copy
import math
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from operation_cases import Own
from support import Guarded, assert_same, settled, signs
from torch import nn
from torch.utils.checkpoint import checkpoint

import boldsam
from boldsam.backends import _fused_norm, _rounded, fused, modes
from boldsam.errors import InputError, TrainingError
from boldsam.kernels.convolution import Window
from boldsam.kernels.fused import rounding
from boldsam.kernels.fused import signs as stages
from boldsam.kernels.fused._team import _loaded
from boldsam.kernels.fused.stage import Runner, _compiled
from boldsam.kernels.fused.targets import usable_targets
from boldsam.nn import (
    BoolConv1d,
    BoolConv2d,
    BoolLinear,
    LatentConv2d,
    plain_torch,
    real_activations,
    rounded_gradients,
)
from boldsam.nn.blocks import Block, Parts, depthwise, residual
from boldsam.nn.coarse import CoarseConv2d
from boldsam.nn.per_channel import Repeat
from boldsam.optim import BOLD, BOLDSAM, _boolean, passes


@pytest.fixture(params=usable_targets(), ids=lambda target: target.name)
def target(request, monkeypatch):
    monkeypatch.setattr(modes, "usable_targets", lambda: [request.param])
    return request.param


@pytest.fixture(autouse=True)
def guarded(monkeypatch):
    """Every array that a stage writes starts full of rubbish, and lies between fences."""
    arrays = []

    def empty(*shape, dtype=torch.float32):
        arrays.append(Guarded(math.prod(shape) * dtype.itemsize, np.int16))
        bytes_ = torch.from_numpy(arrays[-1].array.view(np.uint8)[-arrays[-1].array.size :])
        return torch.empty(0, dtype=dtype).set_(bytes_.view(dtype).view(shape))

    for module in (_fused_norm, _rounded, fused):
        monkeypatch.setattr(module, "empty", empty)
    yield arrays
    for array in arrays:
        array.checked()
        assert (array.array[: len(array.array) // 2] == 12345).all()


def pass_through(layer, x, grad):
    """The output, and the gradients of the input and the parameters."""
    x = x.detach().requires_grad_(x.requires_grad)
    out = layer(x)
    return [out.detach(), *torch.autograd.grad(out, [x] * x.requires_grad + wanted(layer), grad)]


def wanted(layer):
    return [parameter for parameter in layer.parameters() if parameter.requires_grad]


def whole_steps(shape):
    """Every example and every filter reaches 127, so each step is 1 and nothing is rounded."""
    grad = torch.randint(-127, 128, shape).float()
    by_pixel = grad.view(*shape[:2], -1)
    by_pixel[0, :, 0], by_pixel[:, 0, -1] = 127, -127
    return grad


def assert_exact(layer, x, grad=None):
    """Two bits give whole numbers of thirds, so a gradient three times as large stays whole."""
    x.requires_grad_()
    with plain_torch():
        grad = whole_steps(layer(x).shape) if grad is None else grad
        grad = grad * (2**layer.activation_bits - 1)
        exact = pass_through(copy.deepcopy(layer).double(), x.double(), grad.double())
    with rounded_gradients():
        found = [t.double() for t in pass_through(layer, x, grad)]
    if layer.activation_bits == 2:
        found[0], exact[0], exact[2] = (
            (3 * found[0]).round(),
            (3 * exact[0]).round(),
            exact[2].round(),
        )
    assert_same(found, exact)


@pytest.mark.parametrize("bits", [1, 2])
def test_products_equal_integer_arithmetic(target, guarded, bits):
    """Half a word, two bands, an odd batch, and more steps than a narrow sum can take."""
    conv, x = partial(BoolConv2d, 48, 32, 3, activation_bits=bits), torch.randn(11, 48, 9, 8)
    assert_exact(conv(padding=1), (6 * x).round() / 3)  # Many lie on an edge between levels.
    assert_exact(conv(stride=2, padding=(0, 3)), x[:3, :, :8, :5])
    assert guarded


@pytest.mark.parametrize("bits", [1, 2])
def test_the_largest_sums_of_a_layer_do_not_overflow(target, bits):
    layer, x = BoolLinear(1056, 288, activation_bits=bits), torch.ones(520, 1056)
    for sign in (1, -1):
        layer.weight.data.fill_(sign)
        assert_exact(layer, x * sign, torch.full((520, 288), 127.0))
        assert_exact(layer, x * -sign, torch.full((520, 288), -127.0))


def test_a_wide_filter_that_differs_in_every_bit_does_not_overflow(target):
    layer = BoolConv2d(528, 16, (1, 2))
    layer.weight.data.fill_(1)
    with rounded_gradients():
        assert_same(layer(-torch.ones(1, 528, 1, 2)).detach(), torch.full((1, 16, 1, 1), -1056.0))


@pytest.mark.parametrize("bits", [1, 2])
def test_products_by_tables_equal_integer_arithmetic(monkeypatch, bits):
    """A last group that is part empty, more tables than fit at once, and their largest sums."""
    target = usable_targets()[0]._replace(has_tables=True)
    monkeypatch.setattr(modes, "usable_targets", lambda: [target])
    for name in ("to_input", "to_weights"):
        monkeypatch.delattr(stages, name)
    layer = BoolConv2d(32, 96, (3, 2), (2, 1), (1, 0), activation_bits=bits)
    assert_exact(layer, x := (6 * torch.randn(75, 32, 13, 6)).round() / 3)
    layer.weight.data.fill_(1)
    for sign in (1, -1):
        assert_exact(layer, torch.ones_like(x), torch.full((75, 96, 7, 5), 127.0 * sign))


@pytest.mark.parametrize("byte", [0, 255])
def test_the_longest_sum_allowed_does_not_overflow(byte):
    """One pixel of 64 examples stands for all, since the table names it over and over."""
    count = rounding.MAX_TERMS // 64
    pairs = torch.zeros(2 + 2 * count, dtype=torch.int32)
    pairs[:2] = torch.tensor([1, 1 + count])
    grad, out = torch.full((16 * 64,), byte, dtype=torch.uint8), torch.empty(16, 16)
    ones, sums = torch.ones(16 * 64, dtype=torch.int8), torch.full((16,), 64, dtype=torch.int32)
    arguments = grad, torch.ones(16), ones, sums, pairs, out, 64 // 4, 1, 1
    with Runner(usable_targets()[0], 1) as run:
        run(stages.to_weights, 2, *arguments, sizes=stages.Sizes(16, 16, 1), top=1)
    assert_same(out, torch.full_like(out, (byte - 128) * 64 * count))
    assert _rounded.SignConvolution(Window(), (rounding.MAX_TERMS, 1, 1, 16), 16, 1).fits()
    assert not _rounded.SignConvolution(Window(), (rounding.MAX_TERMS, 1, 1, 16), 16, 2).fits()
    assert not _rounded.SignConvolution(Window(), (rounding.MAX_TERMS + 1, 1, 1, 16), 16, 1).fits()
    assert not _rounded.SignConvolution(Window((4, 4)), (1, 4, 4, 16), 2**20, 1).fits()


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: BoolConv2d(16, 16, (1, 2), (3, 1), (2, 0), (1, 2)), (9, 16, 7, 6)),
        (lambda: BoolConv1d(16, 16, 2, padding="same"), (2, 16, 70)),
        (lambda: BoolLinear(16, 16), (1040, 16)),
        (lambda: LatentConv2d(16, 16, 1).to(memory_format=torch.channels_last), (1, 16, 2, 2)),
    ],
)
def test_other_layers_equal_integer_arithmetic(make, shape, guarded):
    assert_exact(make(), torch.randn(shape))
    assert guarded


def test_the_rounded_gradient_is_unbiased():
    layer, x = BoolConv2d(16, 16, 1), (torch.rand(4, 16, 2, 2) - 0.5).requires_grad_()
    grad = torch.randn(4, 16, 2, 2) * torch.logspace(-3, 0, 16)[:, None, None]
    grad[0] *= 1e-3  # Far below one step of a filter's, where rounding to the nearest gives 0.
    exact, count = pass_through(layer, x, grad)[1:], 1000
    with rounded_gradients():
        draws = [pass_through(layer, x, grad)[1:] for _ in range(count)]
    steps = (
        grad.abs().amax((1, 2, 3), True) / 127,
        grad.abs().amax((0, 2, 3)).view(-1, 1, 1, 1) / 127,
    )
    for found, expected, step in zip(zip(*draws, strict=True), exact, steps, strict=True):
        errors = (torch.stack(found) - expected) / step
        # Each of 16 terms is off by under a step, with a variance of at most a quarter.
        assert errors.abs().max() < 16 and 0.5 < errors.std(0).mean() < 2
        assert errors.mean(0).abs().max() < 5 * 2 / math.sqrt(count)


@pytest.mark.parametrize("spoilt", [math.nan, math.inf, -math.inf])
def test_a_gradient_that_is_not_finite_stays_so(spoilt):
    grad = torch.randn(4, 16, 2, 2)
    grad[1, 2, 0, 0] = spoilt
    for layer in (BoolConv2d(16, 16, 1), small_resnet().stage1[0]):
        with rounded_gradients():
            found = pass_through(layer, torch.zeros(4, 16, 2, 2, requires_grad=True), grad)
        weight = next(g for g in found[2:] if g.dim() == 4)
        assert not (found[1].isfinite().all() or weight.isfinite().all())


@pytest.mark.parametrize("scale", [0.0, 2.0**-60, 2.0**60])
def test_rounding_does_not_depend_on_a_loss_scale(scale):
    layer, x, grad = BoolLinear(16, 16), torch.randn(5, 16).requires_grad_(), torch.randn(5, 16)
    with rounded_gradients():
        found = [seeded(pass_through, layer, x, grad * factor)[1:] for factor in (scale, 1)]
    assert_same(found[0], [gradient * scale for gradient in found[1]])


def seeded(function, *arguments):
    torch.manual_seed(1)
    return function(*arguments)


def small_resnet(**options):
    return settled(boldsam.create_model("resnet-tiny", 3, (3, 8, 8), width=16, **options), 3, 8, 8)


def check_fused(part, shape, guarded):
    """Only what passes through a rounded product may differ by more than floats do."""
    x, twin = torch.randn(shape, requires_grad=shape[1] > 3), copy.deepcopy(part)
    grad = torch.randn_like(copy.deepcopy(part)(x))
    with plain_torch():
        exact = pass_through(twin, x, grad)
    with rounded_gradients():
        step = type(copy.deepcopy(part)(x).grad_fn).__name__
        assert step[:5] in ("_Stem", "_Resi", "_Dept", "_Pool")
        found = pass_through(part, x, grad)
    for index, (one, other) in enumerate(zip(found, exact, strict=True)):
        is_rounded = x.requires_grad and hasattr(part, "threshold") and index in (1, 2, 3)
        assert (one - other).norm() <= (0.06 if is_rounded else 1e-4) * other.norm()
    torch.testing.assert_close(part.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)
    assert guarded


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("name", "shape"),
    [("stem", (5, 3, 13, 10)), ("stage1.0", (11, 16, 9, 8)), ("stage2.0", (13, 16, 7, 9))],
)
def test_a_fused_part_does_what_its_modules_do(name, shape, training, guarded):
    part = small_resnet().get_submodule(name).train(training)
    for norm in (module for module in part.modules() if isinstance(module, nn.BatchNorm2d)):
        norm.momentum = None if name == "stem" else 0.3
        norm.weight.data[::3] *= -1
    check_fused(part, shape, guarded)


@pytest.mark.parametrize("training", [True, False])
def test_a_block_with_two_bits_is_fused(training, guarded):
    block = residual(Parts("boolean", (1, 1), activation_bits=2), 48, 48)
    assert block.conv.activation_bits == 2
    check_fused(settled(block, 48, 5, 4).train(training), (11, 48, 5, 4), guarded)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("name", "shape"), [("stem", (5, 3, 17, 16)), ("stage2.2", (19, 32, 3, 5))]
)
def test_a_budget_models_real_parts_are_fused_and_round_nothing(name, shape, training, guarded):
    model = boldsam.create_model("resnet-budget", 3, (3, 16, 16), stages="16x1,32x2")
    model.stem[0].fit_basis(torch.randn(8, 3, 16, 16).cumsum(3))
    part = settled(model, 3, 16, 16).get_submodule(name).train(training)
    x, twin = torch.randn(shape, requires_grad=name != "stem"), copy.deepcopy(part)
    grad = torch.randn_like(copy.deepcopy(part)(x))
    with rounded_gradients():
        found = pass_through(part, x, grad)
    assert guarded
    for one, other in zip(found, pass_through(twin, x, grad), strict=True):
        assert (one - other).norm() <= 1e-4 * other.norm()
    torch.testing.assert_close(part.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)


def test_a_block_without_a_prelu_leaves_the_gradient_that_it_was_given(guarded):
    block = residual(Parts("boolean", (1, 1), activation_bits=2), 48, 48)
    del block.activation
    check_fused(settled(block, 48, 5, 4).train(), (11, 48, 5, 4), guarded)
    x, grad = torch.randn(2, 11, 5, 4, 48).movedim(4, 2)
    before = grad.clone()
    with rounded_gradients():
        pass_through(block, x.requires_grad_(), grad)
    assert_same(grad, before)


def test_coarse_filters_are_rounded_inside_the_step(guarded):
    block = settled(depthwise(Parts("boolean"), 32, CoarseConv2d), 32, 3, 5).train()
    check_fused(block, (19, 32, 3, 5), guarded)
    block.conv.weight.data[0] = 0
    check_fused(block.eval(), (19, 32, 3, 5), guarded)


@pytest.mark.parametrize(("side", "width"), [(2, 80), (3, None)])
def test_a_pool_and_its_repeated_channels_are_one_step(side, width, guarded):
    block = Block(nn.AvgPool2d(side, ceil_mode=True), *[Repeat(width)] * bool(width))
    check_fused(block, (5, 32, 7, 6), guarded)


@pytest.mark.parametrize("is_binary", [True, False])
def test_a_shortcut_that_stores_nothing_keeps_a_block_fused(is_binary, guarded):
    block = residual(Parts("boolean", (1, 1), activation_bits=2), 16, 48)
    block.shortcut.append(Own(lambda x: x.repeat(1, 3, 1, 1)))
    if not is_binary:
        block = depthwise(Parts("boolean"), 16)
        block.conv.stride = (2, 2)
        block.shortcut.append(nn.AvgPool2d(2, ceil_mode=True))
    check_fused(settled(block, 16, 7, 6).train(), (19, 16, 7, 6), guarded)


@pytest.mark.slow
def test_fused_parts_are_right_on_every_target(target, guarded):
    model = small_resnet(weights="latent").train()
    check_fused(model.stem, (5, 3, 13, 10), guarded)
    check_fused(model.stage2[0], (13, 16, 7, 9), guarded)
    check_fused(depthwise(Parts("boolean"), 16, CoarseConv2d), (19, 16, 3, 5), guarded)


def test_a_fused_blocks_gradient_is_unbiased():
    block, x = small_resnet().stage1[0].train(), torch.randn(4, 16, 3, 3, requires_grad=True)
    grad = torch.randn(4, 16, 3, 3) ** 3
    exact = pass_through(block, x, grad)
    with rounded_gradients():
        draws = [pass_through(block, x, grad) for _ in range(400)]
    for index in (1, 2, 3):
        errors = torch.stack([draw[index] for draw in draws]) - exact[index]
        assert errors.mean(0).norm() < 2 / math.sqrt(len(draws)) * errors[0].norm()


def gradients_of(model, x, threads=None):
    with rounded_gradients(threads=threads):
        return seeded(pass_through, model, x, torch.ones(len(x), 3))


def test_the_seed_fixes_the_rounding_and_threads_change_nothing():
    model, x = small_resnet().train(), torch.randn(20, 3, 20, 20)
    first = gradients_of(model, x)
    for threads in (2, 5):
        assert_same(gradients_of(model, x, threads), first)
    with rounded_gradients():
        assert not pass_through(model, x, torch.ones(20, 3))[1].equal(first[1])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_team_serves_several_callers_and_a_forked_child():
    for cached in (_compiled, _loaded):  # The callers then compile at the same time.
        cached.cache_clear()
    layer, x, grad = BoolLinear(16, 16), torch.randn(64, 16), whole_steps((64, 16))
    expected = pass_through(layer, x, grad)

    def check(_=None):
        assert_same(pass_through(layer, x, grad), expected)

    with rounded_gradients(threads=2), ThreadPoolExecutor(3) as callers:
        list(callers.map(check, range(30)))
        child = multiprocessing.get_context("fork").Process(target=_count_alike, args=(layer, x))
        child.start()
        child.join()
    assert child.exitcode == 0


def _count_alike(layer, x):
    assert_same(layer(x), F.linear(torch.where(x >= 0, 1.0, -1.0), layer.weight))


def test_threads_are_put_back_and_checked():
    torch.set_num_threads(2)
    with rounded_gradients(threads=3):
        assert (torch.get_num_threads(), modes.kernel_threads()) == (1, 3)
    assert (torch.get_num_threads(), modes.kernel_threads()) == (2, 2)
    with pytest.raises(InputError, match="threads must be"), rounded_gradients(threads=0):
        pass


@pytest.mark.parametrize(
    "name", ["stem.0", "stem.2", "stage1.0.threshold", "stage1.0.conv", "stage2.0.shortcut.0"]
)
def test_a_hooked_module_is_called(name):
    model, seen = small_resnet().train(), []
    model.get_submodule(name).register_forward_hook(lambda *arguments: seen.append("forward"))
    with rounded_gradients():
        model(torch.randn(4, 3, 8, 8)).sum().backward()
    assert seen == ["forward"] and all(p.grad is not None for p in model.parameters())


def test_what_the_stages_cannot_serve_stays_exact():
    x, model = torch.randn(4, 32, 3, 3, requires_grad=True), small_resnet().train()
    images = torch.randn(4, 3, 8, 8, requires_grad=True)
    with real_activations(model):
        for layer, given in [
            (BoolConv2d(32, 24, 3), x),
            (BoolConv2d(32, 32, 3, groups=2), x),
            (BoolConv2d(32, 32, 3).double(), x.double()),
            (BoolConv2d(32, 32, 3), x[:0]),
            (model, images),
        ]:
            grad = torch.randn_like(layer(given))
            exact = pass_through(layer, given, grad)
            with rounded_gradients():
                assert_same(pass_through(layer, given, grad), exact)


def test_plain_torch_and_the_compiler_take_exact_gradients():
    layer, x, grad = BoolLinear(16, 16), torch.randn(5, 16).requires_grad_(), signs(5, 16) * 300
    grad[0] = 1
    exact = pass_through(layer, x, grad)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    with rounded_gradients():
        assert not pass_through(layer, x, grad)[2].equal(exact[2])
        assert_same(pass_through(compiled, x, grad), exact)
        with plain_torch():
            assert_same(pass_through(layer, x, grad), exact)


def test_outputs_may_be_changed_in_place():
    with rounded_gradients():
        BoolLinear(16, 16)(torch.randn(3, 16)).relu_().sum().backward()
        BoolConv2d(16, 16, 1)(torch.randn(3, 16, 2, 2)).relu_().sum().backward()
        model = small_resnet()
        model.stage1(model.stem(torch.randn(3, 3, 8, 8)).relu_()).relu_().sum().backward()


def test_a_second_derivative_is_refused():
    model = small_resnet()
    with rounded_gradients(), pytest.raises(TrainingError, match="no second derivative"):
        torch.autograd.grad(model(torch.randn(2, 3, 8, 8)).sum(), wanted(model), create_graph=True)


def saved_bytes(model, x):
    sizes = {}

    def note(tensor):
        sizes[tensor.data_ptr()] = tensor.nbytes
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        out = model(x)
    assert out.requires_grad
    return sum(sizes.values())


def test_less_is_saved_for_backward():
    model, x = small_resnet().train(), torch.randn(32, 3, 16, 16)
    exact = saved_bytes(model, x)
    with rounded_gradients():
        assert saved_bytes(model, x) < exact


@pytest.mark.parametrize("rho", [0.0, 0.05])
def test_the_probe_takes_real_gradients_only_if_it_moves_the_reals(rho):
    model, x = small_resnet().train(), torch.randn(8, 3, 8, 8)
    model.head.bias.requires_grad_(False)
    optimizer, reals = BOLDSAM(model, 20, rho=rho), [p for p in wanted(model) if p.dim() != 4]
    with rounded_gradients():
        for number in passes(optimizer):
            model(x).square().sum().backward()
            assert {p.grad is not None for p in reals} == {bool(rho or number)}
        optimizer.step()
        assert optimizer.last_step.probe_flips == 20
        for _ in passes(optimizer):
            break
    assert all(p.requires_grad for p in reals) and not model.head.bias.requires_grad


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.bits = nn.Linear(4, 16), BoolLinear(16, 16)

    def forward(self, x):
        return checkpoint(self.bits, self.first(x), use_reentrant=True)


def test_the_probe_ranks_the_bits_of_a_checkpointed_part():
    optimizer = BOLDSAM(model := Checkpointed(), 20)
    with rounded_gradients():
        for _ in passes(optimizer):
            model(torch.randn(8, 4)).square().sum().backward()
        optimizer.step()
    assert optimizer.last_step.probe_flips == 20


def test_fused_adam_takes_adams_step(monkeypatch):
    fused, adam = [], _boolean.adam
    monkeypatch.setattr(_boolean, "adam", lambda *a, **k: fused.append(k["fused"]) or adam(*a, **k))
    models = [copy.deepcopy(model) for model in [small_resnet()] * 2]
    for model, is_rounded in zip(models, (False, True), strict=True):
        optimizer = BOLD(model, weight_decay=0.1)
        torch.manual_seed(0)
        for _ in range(3):
            for parameter in model.parameters():
                parameter.grad = torch.randn_like(parameter)
            with rounded_gradients(is_rounded):
                optimizer.step()
    torch.testing.assert_close(*(model.state_dict() for model in models))
    assert fused == [None] * 3 + [True] * 3
