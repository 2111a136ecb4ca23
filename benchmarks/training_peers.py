"""The project's architectures, rebuilt as a user of plain torch or of Brevitas would write them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import boldsam
from boldsam.nn import LatentConv2d


class _StraightThroughSign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.sign()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return torch.ops.aten.hardtanh_backward(grad, ctx.saved_tensors[0], -1, 1)


class _PlainConv2d(nn.Conv2d):
    """One torch operation forward and one backward for each sign: the least that STE can cost."""

    def forward(self, x: Tensor) -> Tensor:
        sign = _StraightThroughSign.apply
        return self._conv_forward(sign(x), sign(self.weight), None)


def _brevitas_conv(*shape: Any, **settings: Any) -> nn.Module:
    from brevitas.nn import QuantConv2d
    from brevitas.quant import SignedBinaryActPerTensorConst, SignedBinaryWeightPerTensorConst

    return QuantConv2d(
        *shape,
        **settings,
        weight_quant=SignedBinaryWeightPerTensorConst,
        input_quant=SignedBinaryActPerTensorConst,
    )


def _rebuilt(name: str, conv: Callable[..., nn.Module]) -> nn.Module:
    model = boldsam.create_model(name, weights="latent")
    for path, old in list(model.named_modules()):
        if isinstance(old, LatentConv2d):
            shape = (old.in_channels, old.out_channels, old.kernel_size)
            new = conv(*shape, stride=old.stride, padding=old.padding, bias=False)
            model.set_submodule(path, new)
        elif isinstance(old, nn.PReLU):
            model.set_submodule(path, nn.PReLU(old.num_parameters))
        elif isinstance(old, nn.BatchNorm2d):
            model.set_submodule(path, nn.BatchNorm2d(old.num_features))
    return model.to(memory_format=torch.channels_last)


def plain_ste(name: str) -> nn.Module:
    return _rebuilt(name, _PlainConv2d)


def brevitas(name: str) -> nn.Module:
    return _rebuilt(name, _brevitas_conv)
