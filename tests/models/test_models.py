import pytest
import torch
import torch.nn.functional as F
from support import assert_same
from torch import nn

import boldsam
from boldsam.errors import InputError
from boldsam.models import MODELS
from boldsam.nn import boolean_weights, latent_weights
from boldsam.nn.whitened import whiten_stem

every_model = pytest.mark.parametrize("name", MODELS)


def seeded(name, weights="boolean", shape=(3, 16, 16), width=8):
    torch.manual_seed(3)
    return boldsam.create_model(name, 7, shape, weights, width)


@every_model
@pytest.mark.parametrize("weights", ["boolean", "latent", "float"])
@pytest.mark.parametrize("shape", [(1, 5, 9), (4, 45, 37)])
def test_any_size_gives_every_parameter_a_gradient(name, weights, shape):
    model = seeded(name, weights, shape, width=6)
    logits = model(torch.randn(4, *shape))
    F.cross_entropy(logits, torch.arange(4)).backward()
    assert logits.shape == (4, 7)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@every_model
def test_one_seed_gives_every_kind_the_same_signs(name):
    boolean, latent, real = (seeded(name, kind) for kind in ("boolean", "latent", "float"))
    assert boolean_weights(boolean).keys() == latent_weights(latent).keys() != set()
    assert not boolean_weights(real) and not latent_weights(real)
    for key, bits in boolean_weights(boolean).items():
        assert_same(latent.get_parameter(key) >= 0, bits > 0)
        assert_same(real.get_parameter(key) >= 0, bits > 0)
    x = torch.randn(4, 3, 16, 16)
    assert_same(boolean(x), latent(x))
    assert any(isinstance(module, nn.ReLU | nn.GELU) for module in real.modules())


@every_model
def test_no_sign_is_constant(name):
    model, shares = seeded(name), []

    def note(layer, x):
        highest_edge = 2 / 3 * (layer.activation_bits - 1)
        shares.append((x[0] < highest_edge).float().mean())

    for module in model.modules():
        if getattr(module, "binarize_input", False):
            module.register_forward_pre_hook(note)
    model(torch.randn(8, 3, 16, 16))
    assert min(shares) > 0.05 and max(shares) < 0.95


@every_model
def test_evaluating_changes_nothing(name):
    model, untouched = seeded(name).eval(), seeded(name)
    model(torch.randn(2, 3, 16, 16))
    assert_same(model.state_dict(), untouched.state_dict())


@pytest.mark.parametrize(
    ("name", "shape", "bits"),
    [
        ("mlp", (1, 28, 28), 784 * 256 + 256 * 256),
        ("resnet-tiny", (3, 32, 32), 9 * 32 * 32 * (1 + 2 + 4 + 8 + 16)),
        ("resnet18", (3, 32, 32), 9 * 64 * 64 * (4 + 2 + 12 + 8 + 48 + 32 + 192)),
    ],
)
def test_default_sizes(name, shape, bits):
    weights = boolean_weights(boldsam.create_model(name, 10, shape))
    assert sum(weight.numel() for weight in weights.values()) == bits


@pytest.mark.parametrize("name", ["vgg-small", "resnet18", "vit"])
def test_training_keeps_less_for_backward_than_float_training(name):
    def saved_bytes(model):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
            model(torch.randn(32, 3, 16, 16))
        return sum({t.data_ptr(): t.untyped_storage().nbytes() for t in saved}.values())

    boolean, real = (saved_bytes(seeded(name, kind, width=32)) for kind in ("boolean", "float"))
    assert boolean < real


@pytest.mark.slow
def test_a_model_compiles_and_trains_as_it_does_eagerly():
    eager, compiled = seeded("resnet-tiny").double(), seeded("resnet-tiny").double()
    compiled.compile(backend="aot_eager", fullgraph=True)
    x = torch.randn(4, 3, 16, 16).double()
    for model in (eager, compiled):
        optimizer = boldsam.optim.BOLDSAM(model, 20, lr=1)
        for _ in boldsam.optim.passes(optimizer):
            F.cross_entropy(model(x), torch.arange(4)).backward()
        optimizer.step()
    assert_same(boolean_weights(compiled), boolean_weights(eager))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "resnet-18"}, "did you mean 'resnet18'"),
        ({"name": "mlp", "weights": "binary"}, "Choose from boolean, latent, float"),
        ({"name": "vit", "input_shape": (32, 32)}, "needs an input_shape"),
        ({"name": "vit", "stages": "8x1"}, "causal take stages"),
        ({"name": "vit", "width": 0}, "width must be"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        boldsam.create_model(**arguments)


@pytest.mark.parametrize("name", ["resnet20", "vgg-small"])
@pytest.mark.parametrize(("side", "after_stem"), [(48, 48), (49, 25), (113, 29), (257, 33)])
def test_the_stem_strides_on_large_images(name, side, after_stem):
    model, x = (
        boldsam.create_model(name, 3, (3, side, side), width=2),
        torch.randn(2, 3, side, side),
    )
    assert model[:2](x).shape[-1] == after_stem and model(x).shape == (2, 3)


def test_the_whitened_stem_sees_patches_whose_pixels_are_unrelated():
    model = boldsam.create_model("resnet-budget", 2, (1, 8, 8), stages="9x1")
    images, stem = 3 * torch.randn(500, 1, 8, 8) + 2 * torch.randn(500, 1, 1, 1), model.stem[0]
    whiten_stem(model, images)
    stem.weight.data = torch.eye(9).view(9, 1, 3, 3)
    patches = stem(images).movedim(1, -1).reshape(-1, 9)
    torch.testing.assert_close(patches.T @ patches / len(patches), torch.eye(9), atol=0.02, rtol=0)
