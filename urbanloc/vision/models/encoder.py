"""Runs the transformer layers of CLIP's relatives (OWL-ViT, OWLv2, SigLIP) in the cheapest precision at hand."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

Layer = Callable[[torch.Tensor], torch.Tensor]

_WEIGHT_MAX = 63  # AVX2 adds two products of bytes in 16 bits, which weights of more than 7 bits would overflow.
_INPUT_MAX, _ZERO_POINT = 127, 128
_HEADS_AT_ONCE = 2  # Their attention weights then stay in a core's own cache.


class FastEncoderLayer(torch.nn.Module):
    """Replaces a pre-norm layer of transformers, for inference with no mask. The residual stays in float32."""

    def __init__(self, layer: Any, device: torch.device) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        projections = attention.q_proj, attention.k_proj, attention.v_proj
        weight, bias = (torch.cat([getattr(each, name) for each in projections]) for name in ("weight", "bias"))
        self._norm1, self._norm2, self._activation = layer.layer_norm1, layer.layer_norm2, mlp.activation_fn
        self._heads = attention.num_heads
        self._qkv = _linear(weight, bias, device)
        self._out, self._fc1, self._fc2 = (
            _linear(each.weight, each.bias, device) for each in (attention.out_proj, mlp.fc1, mlp.fc2)
        )

    def forward(self, hidden_states: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        query, key, value = (
            self._qkv(self._norm1(hidden_states)).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        )
        tokens = hidden_states + self._out(_attend(query, key, value).transpose(1, 2).flatten(2))
        return tokens.add_(self._fc2(self._activation(self._fc1(self._norm2(tokens)))))


def accelerate(encoder: Any, device: torch.device) -> None:
    """Replace the `layers` of an encoder that is on `device`."""
    with torch.no_grad():
        for index, layer in enumerate(encoder.layers):
            encoder.layers[index] = FastEncoderLayer(layer, device)


def has_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


def _attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """Take and return (batch, heads, tokens, channels)."""
    if query.dtype != torch.bfloat16:
        return functional.scaled_dot_product_attention(query, key, value)
    # PyTorch's fused kernel takes twice as long on a CPU, because it does not multiply in bfloat16.
    parts = (each.flatten(0, 1).split(_HEADS_AT_ONCE) for each in (query * query.shape[3] ** -0.5, key, value))
    return torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in zip(*parts, strict=True)]).view(query.shape)


def _linear(weight: torch.Tensor, bias: torch.Tensor, device: torch.device) -> Layer:
    if device.type == "cuda":
        weight, bias = weight.half(), bias.half()
    elif has_bfloat16():
        packed, bias = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16()), bias.bfloat16()
        return lambda tokens: torch.ops.mkldnn._linear_pointwise(tokens.bfloat16(), packed, bias, "none", [], "")
    elif torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return _int8_linear(weight, bias)
    return lambda tokens: functional.linear(tokens.to(weight.dtype), weight, bias)


def _int8_linear(weight: torch.Tensor, bias: torch.Tensor) -> Layer:
    """Quantize dynamically. Each token has its own scale, so a few huge ones spoil no other."""
    steps = weight.abs().amax(dim=1).clamp(min=1e-12) / _WEIGHT_MAX
    packed = torch.ops.onednn.qlinear_prepack((weight / steps[:, None]).round().to(torch.int8), None)
    zeros = torch.zeros(len(weight), dtype=torch.long)

    def multiply(tokens: torch.Tensor) -> torch.Tensor:
        largest = torch.maximum(tokens.amax(-1, keepdim=True), -tokens.amin(-1, keepdim=True))
        scales = largest.clamp(min=1e-12) / _INPUT_MAX
        quantized = (tokens / scales).add_(_ZERO_POINT + 0.5).to(torch.uint8)
        products: torch.Tensor = torch.ops.onednn.qlinear_pointwise(
            quantized, 1.0, _ZERO_POINT, packed, steps, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(bias, products, scales, out=products)

    return multiply
