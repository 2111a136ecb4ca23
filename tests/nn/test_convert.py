import copy
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_computes, assert_same, packed, settled
from torch import nn
from torch.nn.utils import parametrizations, prune

import boldsam
from boldsam import landscape
from boldsam.engine.describing import describe
from boldsam.errors import InputError
from boldsam.nn import (
    BoolConv1d,
    BoolConv2d,
    BoolLinear,
    LatentConv1d,
    Sign,
    binary_weights,
    boolean_weights,
    flipped,
    latent_weights,
    real_activations,
)
from boldsam.nn.conversion._attention import SplitAttention
from boldsam.optim import BOLDSAM


def convert(*arguments, **options):
    return boldsam.convert(*arguments, **options, quiet=True)


def sign(x):
    return torch.where(x >= 0, 1.0, -1.0)


def dense(*hidden):
    middle = hidden or [nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32)]
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), *middle, nn.ReLU(), nn.Linear(32, 3))


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3, padding=1, padding_mode="reflect"),
        nn.ReLU(),
        nn.Flatten(2),
        nn.Conv1d(32, 16, 3, stride=2, padding=1, groups=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 8, 40),
        nn.ReLU(),
        nn.Linear(40, 3),
    )


def test_a_copy_gets_the_signs_and_the_original_is_untouched(capsys):
    model = convolutional()
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    converted = boldsam.convert(model)
    assert_same(model.state_dict(), before)
    assert_same(torch.get_rng_state(), random_state)
    assert_same(
        {name: weight.detach() for name, weight in boolean_weights(converted).items()},
        {f"{at}.weight": sign(model[at].weight) for at in (2, 5, 8)},
    )
    report = converted.conversion_report
    assert report.converted == {"2": "BoolConv2d", "5": "BoolConv1d", "8": "BoolLinear"}
    assert report.kept == {"0": "the first layer", "10": "the last layer"}
    assert "Kept as the last layer: 10" in capsys.readouterr().err


def test_weights_only_is_the_signs_times_each_filters_mean_size():
    model, x = convolutional(), torch.randn(5, 3, 6, 6)
    converted = convert(model, weights_only=True)
    for at in (2, 5, 8):
        weight = model[at].weight.data
        weight.copy_(sign(weight) * weight.abs().mean(tuple(range(1, weight.dim())), keepdim=True))
    torch.testing.assert_close(converted(x), model(x))


def test_a_sign_after_a_relu_is_the_sign_before_it_however_far_the_threshold_sinks():
    layer, x = convert(dense())[2], torch.randn(9, 32)
    expected = F.linear(sign(x), layer.weight) * layer.gain.unit + layer.bias
    torch.testing.assert_close(layer(x.relu()), expected)
    layer.threshold.level.data.fill_(-3)
    torch.testing.assert_close(output := layer(x.relu()), expected)
    output.sum().backward()
    assert layer.threshold.level.grad.any()


def test_an_example_keeps_each_channels_mean_and_spread():
    model, x = dense(nn.Sigmoid(), nn.Linear(32, 32), nn.Linear(32, 32)), torch.randn(200, 8)
    converted = convert(model, example=x)
    for end in (4, 5):
        torch.testing.assert_close(*(torch.std_mean(m[:end](x), 0) for m in (converted, model)))
    torch.testing.assert_close(converted[4].threshold(h := converted[:4](x)), h - h.mean(0))


def test_a_converted_model_learns():
    x = torch.randn(256, 8)
    y, model = x[:, :3].argmax(1), convert(dense())
    optimizer = BOLDSAM(model, k=2)
    for _ in range(150):
        optimizer.zero_grad()
        for _ in boldsam.optim.passes(optimizer):
            F.cross_entropy(model(x), y).backward()
        optimizer.step()
    assert (model(x).argmax(1) == y).float().mean() > 0.9


def test_keep_takes_names_and_patterns_and_names_a_mistake():
    model = dense(nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)), nn.Linear(32, 32))
    assert list(boolean_weights(convert(model, keep=["2"]))) == ["3.weight"]
    assert list(boolean_weights(convert(model, keep="*.1"))) == ["2.0.weight", "3.weight"]
    everything = convert(model, keep_ends=False)
    assert len(boolean_weights(everything)) == 5 and not everything[0].binarize_input
    with pytest.raises(InputError, match=r"keep names '2\.7'"):
        convert(model, keep=["2.7"])
    with pytest.raises(InputError, match="no layer is left to convert"):
        convert(model, keep=["2", "3"])


def test_an_example_finds_the_ends_by_the_order_of_use():
    class Backwards(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head, self.stem = (nn.Linear(4, 4) for _ in range(3))

        def forward(self, x):
            return self.head(self.body(self.stem(x)))

    assert list(boolean_weights(convert(Backwards(), example=torch.randn(3, 4)))) == ["body.weight"]


def test_tied_weights_stay_tied():
    model = dense(
        *(nn.Linear(32, 32) for _ in range(3)),
        nn.Embedding(32, 32),
        twice := nn.Linear(32, 32),
        twice,
    )
    model[3].weight, model[4].weight = model[2].weight, model[5].weight
    converted = convert(model)
    assert isinstance(converted[2], BoolLinear) and converted[2].weight is converted[3].weight
    assert isinstance(converted[6], BoolLinear) and converted[6] is converted[7]
    assert converted[4].weight is converted[5].weight
    assert converted.conversion_report.kept["4"] == "tied to 5"


class ReadsItsChild(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(32, 32), nn.Linear(32, 32)

    def forward(self, x):
        return self.out(F.linear(x, self.qkv.weight).to(self.out.weight.dtype))


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize("example", [None, torch.ones(4, 8)])
def test_a_layer_that_would_be_wrong_is_kept_with_its_reason(example):
    normed, pruned = parametrizations.weight_norm(nn.Linear(32, 32)), nn.Linear(32, 32)
    prune.l1_unstructured(pruned, "weight", 0.5)
    model = dense(ReadsItsChild(), Doubled(32, 32), normed, pruned)
    report = convert(model, example=example).conversion_report
    assert list(report.converted) == ["2.out"]
    assert "reads directly" in report.kept["2.qkv"] and "own forward" in report.kept["3"]
    assert "parametrisation" in report.kept["4"] and "hook" in report.kept["5"]


class ReadsInOtherWays(nn.Module):
    def __init__(self):
        super().__init__()
        self.free, self.helped, self.nested, self.__private = (nn.Linear(32, 32) for _ in range(4))
        nn.init.eye_(self.free.weight)

    @torch.no_grad()
    def helper(self):
        """Text is not code: self.free.weight.
A line at the margin keeps this method from being dedented."""  # fmt: skip
        return self.helped.weight

    def forward(self, x):
        # Nor is a comment: self.free.weight
        x = self.free(x).view(-1, self.free.weight.shape[0]) @ self.helper()
        return sum(x @ self.nested.weight for _ in range(2)) @ self.__private.weight


def test_reads_are_found_in_any_method_but_not_in_text_or_set_up():
    assert list(convert(dense(ReadsInOtherWays())).conversion_report.converted) == ["2.free"]


def typed_at_a_prompt(body):
    forward = eval(f"lambda self, x: {body}")
    model = dense(type("Typed", (nn.Module,), {"forward": forward})(), nn.Linear(32, 32))
    model[2].qkv, model[2].free = nn.Linear(32, 32), nn.Linear(32, 32)
    return model


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("test", ["True", "x.sum() > 0", "not x.dim() == 2", "not self.training"])
def test_a_class_with_no_source_shows_its_reads_all_the_same(test):
    read = "F.linear(self.free(x), self.qkv.weight).view(-1, self.free.weight.shape[0])"
    report = convert(typed_at_a_prompt(f"{read} if {test} else x")).conversion_report
    assert "reads directly" in report.kept["2.qkv"] and "2.free" in report.converted


def test_a_class_with_no_source_that_cannot_run_on_symbols_needs_an_example():
    model = typed_at_a_prompt("F.linear(x[: len(x)], self.qkv.weight)")
    with pytest.warns(UserWarning, match="Typed has no source.*pass example="):
        convert(model)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        report = convert(model, example=torch.randn(4, 8)).conversion_report
    assert "reads directly" in report.kept["2.qkv"]


def test_an_example_that_does_not_fit_is_named_in_one_line():
    with pytest.raises(InputError, match=r"cannot take the example \(RuntimeError: mat1.*\)$"):
        convert(dense(), example=torch.ones(4, 7))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("key_size", [None, 6])
def test_split_attention_equals_torchs(batch_first, need_weights, key_size):
    stock = nn.MultiheadAttention(8, 2, batch_first=batch_first, kdim=key_size, vdim=key_size)
    nn.init.normal_(stock.in_proj_bias)
    q, k = torch.randn(3, 4, 8), torch.randn(3, 5, key_size or 8)
    padding = torch.arange(5) > torch.tensor([[4], [2], [3]])
    pairs = (torch.rand(6, 4, 5) < 0.3) & (torch.arange(5) > 0)
    batch = [x if batch_first else x.transpose(0, 1) for x in (q, k, k)]
    for arguments in [
        (*batch, padding, need_weights, pairs),
        (*batch, None, need_weights, torch.randn(4, 5), False),
        (q[1], k[1], k[1], padding[1], need_weights),
    ]:
        torch.testing.assert_close(SplitAttention(stock)(*arguments), stock(*arguments))


def test_a_stock_transformer_converts_whole_and_never_takes_its_fused_path():
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True)
    model = convert(nn.TransformerEncoder(layer, 2), keep_ends=False)
    assert len(boolean_weights(model)) == 12
    x, padding = torch.randn(12, 5, 32), torch.arange(5) > torch.tensor([[4], [2], [3]] * 4)
    expected = model.train()(x, src_key_padding_mask=padding)
    with torch.no_grad():
        torch.testing.assert_close(model.eval()(x, src_key_padding_mask=padding), expected)
        assert_computes(packed(model, x)(x.numpy()), model, x)


@pytest.mark.parametrize("build", [
    lambda: boldsam.create_model("resnet-tiny", 3, (3, 6, 6), "latent", 8),
    lambda: convert(convolutional(), weights="latent"),
])  # fmt: skip
def test_latent_and_boolean_convert_to_each_other_with_the_same_outputs(build):
    latent, x = settled(build(), 3, 6, 6), torch.randn(5, 3, 6, 6)
    boolean = convert(latent)
    assert boolean_weights(boolean).keys() == latent_weights(latent).keys()
    assert_same(boolean(x), latent(x))
    assert_same(convert(boolean, weights="latent")(x), latent(x))


def test_a_converted_model_exports_as_bits():
    x = torch.randn(40, 3, 6, 6)
    model = convert(convolutional(), example=x).eval()
    assert_computes(packed(model, x)(x.numpy()), model, x)
    described = describe(Path("model.safetensors"))
    assert described["bits"] == model.conversion_report.bits and described["binary_operations"]


@pytest.mark.filterwarnings("error:.*one example at a time")
def test_fast_faults_go_through_gains_and_1d_layers():
    x = torch.randn(12, 3, 6, 6)
    model = convert(convolutional(), example=x).double().eval()
    n = sum(weight.numel() for weight in binary_weights(model).values())
    for at, fast in enumerate(landscape.faulty_outputs(model, x, 0.01, seed=3)):
        with flipped(model, landscape.faults.draw_faults(n, 0.01, [3, at])):
            torch.testing.assert_close(fast, model(x[at, None].double())[0])


@pytest.mark.parametrize("kind", [BoolConv1d, LatentConv1d])
@pytest.mark.parametrize(
    "settings",
    [
        {"kernel_size": 3, "stride": 2, "padding": 2},
        {"kernel_size": 4, "padding": "same", "bias": True},
        {"kernel_size": 2, "dilation": 3, "groups": 2, "padding": 1, "padding_mode": "circular"},
    ],
)
def test_conv1d_equals_torchs_on_signs_and_runs_in_the_engine(kind, settings):
    layer, stock = kind(70, 12, **settings), nn.Conv1d(70, 12, **{"bias": False} | settings)
    stock.load_state_dict(layer.state_dict() | {"weight": sign(layer.weight)})
    x = torch.randn(3, 70, 11, requires_grad=True)
    signs = sign(x).requires_grad_()
    torch.testing.assert_close(ours := layer(x), theirs := stock(signs))
    torch.testing.assert_close(layer(x[0]), theirs[0])
    grad = torch.randint_like(ours, -3, 4)
    ours.backward(grad), theirs.backward(grad)
    assert_same([layer.weight.grad, x.grad], [stock.weight.grad, signs.grad * (x.abs() <= 1)])
    np.testing.assert_allclose(packed(layer, x)(x.detach().numpy()), theirs.detach(), atol=1e-5)


def test_real_activations_clip_where_a_sign_was():
    layer, x = BoolConv2d(4, 5, 1), 2 * torch.randn(2, 4, 3, 3)
    model = nn.Sequential(Sign(), layer)
    with real_activations(model):
        torch.testing.assert_close(model(x), F.conv2d(x.clamp(-1, 1), layer.weight))
    assert_same(model(x), F.conv2d(sign(x), layer.weight))


def test_pooling_before_a_sign_needs_an_example():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), *dense()
    )
    with pytest.warns(UserWarning, match="4 follows pooling"):
        convert(model)
    x = torch.randn(20, 3, 9, 9)
    assert convert(model, example=x)(x).std(0).min() > 0
    with pytest.raises(InputError, match="not finite"):
        convert(model, example=x.log())


def test_a_layer_that_is_called_through_a_plain_list_is_converted_there_too():
    class Listed(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = dense()
            self.steps = {"all": list(self.layers)}

    model = convert(Listed())
    assert model.steps["all"] == list(model.layers) and isinstance(
        model.steps["all"][2], BoolLinear
    )
