"""`convert` on other libraries' architectures."""

from importlib import import_module

import pytest
import torch
import torch.nn.functional as F
from support import assert_computes, packed
from torch import nn

import boldsam
from boldsam.nn import boolean_weights
from boldsam.optim import BOLDSAM

pytestmark = pytest.mark.slow

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture
def transformers():
    """Import it only when a test runs, since that takes seconds."""
    return import_module("transformers")


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x).logits


def fits(model, x, y):
    optimizer = BOLDSAM(model, k=2, real_lr=3e-3)

    def closure():
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(x), y)).backward()
        return loss

    losses = [optimizer.step(closure).item() for _ in range(40)]
    return losses[-1] < losses[0] / 2


def test_a_vit_converts_learns_and_exports(transformers):
    config = transformers.ViTConfig(**SMALL, intermediate_size=64, image_size=8, patch_size=4)
    x, y = torch.randn(16, 3, 8, 8), torch.arange(16) % 2
    model = Logits(transformers.ViTForImageClassification(config))
    model = boldsam.convert(model, example=x)
    assert len(boolean_weights(model)) == 12 and len(model.conversion_report.kept) == 2
    assert fits(model, x, y)
    assert_computes(packed(model, x)(x.numpy()), model.eval(), x)


def test_a_bert_converts_and_learns(transformers):
    config = transformers.BertConfig(**SMALL, intermediate_size=64, vocab_size=50)
    x, y = torch.randint(50, (16, 6)), torch.arange(16) % 2
    model = boldsam.convert(
        transformers.BertForSequenceClassification(config), example={"input_ids": x}
    )
    assert len(boolean_weights(model)) == 13
    assert fits(Logits(model), x, y)


def test_berts_decoder_stays_tied_to_its_embedding(transformers):
    config = transformers.BertConfig(**SMALL, intermediate_size=64, vocab_size=50)
    model = boldsam.convert(transformers.BertForMaskedLM(config), keep_ends=False)
    assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert "tied to" in model.conversion_report.kept["cls.predictions.decoder"]


@pytest.mark.download
def test_a_pretrained_resnet_converts_and_exports(transformers):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    x = torch.randn(16, 3, 32, 32)
    model = boldsam.convert(Logits(model), keep="*.shortcut", example=x).eval()
    assert len(boolean_weights(model)) == 48
    # A mean of few counts is often a count itself. Any training moves a threshold off that tie.
    for name, parameter in model.named_parameters():
        if name.endswith("threshold.level"):
            parameter.data += 1e-3
    assert_computes(packed(model, x)(x.numpy()), model, x)
