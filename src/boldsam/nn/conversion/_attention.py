"""`nn.MultiheadAttention` rebuilt on four linear layers that it calls, so that they can convert."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def can_split(module: nn.Module) -> bool:
    """Tell whether a module is a stock attention module that `SplitAttention` can replace."""
    return type(module) is nn.MultiheadAttention and not (
        module.bias_k is not None
        or module.add_zero_attn
        or module._forward_hooks
        or module._forward_pre_hooks
    )


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), bias is not None, "meta")
    layer.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach().clone(), bias.requires_grad)
    return layer


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    if mask.dtype != torch.bool:
        return mask.to(like.dtype)
    return torch.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -math.inf)


class SplitAttention(nn.Module):
    """Computes what an `nn.MultiheadAttention` does, with a linear layer for each projection."""

    # With these, torch's transformer layers never take the fused path that reads the weights.
    in_proj_weight = in_proj_bias = None
    _qkv_same_embed_dim = False

    def __init__(self, stock: nn.MultiheadAttention) -> None:
        super().__init__()
        self.embed_dim, self.num_heads = stock.embed_dim, stock.num_heads
        self.dropout, self.batch_first = stock.dropout, stock.batch_first
        separate = (stock.q_proj_weight, stock.k_proj_weight, stock.v_proj_weight)
        weights = separate if stock.in_proj_weight is None else stock.in_proj_weight.chunk(3)
        biases = [None] * 3 if stock.in_proj_bias is None else stock.in_proj_bias.chunk(3)
        self.q_proj, self.k_proj, self.v_proj = map(_linear, weights, biases)
        self.out_proj = stock.out_proj
        self.train(stock.training)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        is_batch = query.dim() == 3

        def heads(layer: nn.Module, x: Tensor) -> Tensor:
            x = x[None] if not is_batch else x if self.batch_first else x.transpose(0, 1)
            return layer(x).unflatten(-1, (self.num_heads, -1)).transpose(1, 2)

        q, k, v = heads(self.q_proj, query), heads(self.k_proj, key), heads(self.v_proj, value)
        mask = self._mask(q, k, attn_mask, key_padding_mask, is_causal)
        dropout, weights = self.dropout * self.training, None
        if need_weights:
            scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
            weights = (scores if mask is None else scores + mask).softmax(-1)
            weights = F.dropout(weights, dropout) if dropout else weights
            attended = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            attended = F.scaled_dot_product_attention(q, k, v, mask, dropout)
        out = self.out_proj(attended.transpose(1, 2).flatten(2))
        if not is_batch:
            return out[0], None if weights is None else weights[0]
        return out if self.batch_first else out.transpose(0, 1), weights

    def _mask(
        self, q: Tensor, k: Tensor, pairs: Tensor | None, padding: Tensor | None, is_causal: bool
    ) -> Tensor | None:
        if pairs is None and is_causal:
            pairs = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).triu(1)
        mask = None if pairs is None else _additive(pairs, q)
        if mask is not None and mask.dim() == 3:
            mask = mask.unflatten(0, (-1, self.num_heads))
        if padding is None:
            return mask
        padding = _additive(padding, q).reshape(-1, 1, 1, k.shape[2])
        return padding if mask is None else mask + padding
