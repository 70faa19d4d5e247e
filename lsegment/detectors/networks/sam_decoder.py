"""SAM's mask decoder for many prompts on one image, and only its single-mask output.

The weights and the result are those of transformers' `SamMaskDecoder`. A prompt has 7 tokens and the image
over a thousand, so the attention's projections are moved from the image's side to the prompt's. Below, P
is prompts, T a prompt's tokens, L the image's tokens, C channels, H heads and D a head's channels.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def decode(decoder: Any, embedding: Tensor, positions: Tensor, prompts: Tensor) -> tuple[Tensor, Tensor]:
    """Mask logits (P, 4 * rows, 4 * columns), and SAM's estimate of each mask's IoU.

    `embedding` and `positions` are (rows, columns, C); `prompts` is (P, 2, C), a box's corners.
    """
    rows, columns, _ = embedding.shape
    image, positions = embedding.flatten(0, 1), positions.flatten(0, 1)
    outputs = torch.cat([decoder.iou_token.weight, decoder.mask_tokens.weight])
    tokens = start = torch.cat([outputs.expand(len(prompts), -1, -1), prompts], dim=1)
    transformer = decoder.transformer
    for layer in transformer.layers:
        placed = tokens if layer.skip_first_layer_pe else tokens + start
        mixed = layer.self_attn(query=placed[None], key=placed[None], value=tokens[None])[0][0]
        tokens = layer.layer_norm1(mixed if layer.skip_first_layer_pe else tokens + mixed)
        placed_image = image + positions
        read = _read(layer.cross_attn_token_to_image, tokens + start, placed_image, image)
        tokens = layer.layer_norm2(tokens + read)
        tokens = layer.layer_norm3(tokens + layer.mlp(tokens))
        written = _write(layer.cross_attn_image_to_token, placed_image, tokens + start, tokens)
        image = layer.layer_norm4(written.add_(image))
    # Only the IoU token and the first mask token are used from here on.
    tokens, start = tokens[:, :2], start[:, :2]
    read = _read(transformer.final_attn_token_to_image, tokens + start, image + positions, image)
    tokens = transformer.layer_norm_final_attn(tokens + read)

    norm = decoder.upscale_layer_norm
    fine = _double(decoder.upscale_conv1, image)
    fine = F.gelu(F.layer_norm(fine, norm.normalized_shape, norm.weight, norm.bias, norm.eps))
    fine = F.gelu(_double(decoder.upscale_conv2, fine))
    logits = decoder.output_hypernetworks_mlps[0](tokens[:, 1:]) @ fine.flatten(1, 3).mT
    logits = logits.view(-1, rows, columns, 2, 2, 2, 2).permute(0, 1, 3, 5, 2, 4, 6)
    return logits.reshape(-1, 4 * rows, 4 * columns), decoder.iou_prediction_head(tokens[:, 0])[:, 0]


def _read(attention: Any, queries: Tensor, image_keys: Tensor, image_values: Tensor) -> Tensor:
    """Tokens attend to the image: (P, T, C). The keys' bias is the same for all keys, so softmax drops it."""
    heads = attention.num_attention_heads
    query = attention.q_proj(queries).unflatten(-1, (heads, -1)) * attention.scaling
    probes = torch.einsum("pthd,hdc->pthc", query, attention.k_proj.weight.unflatten(0, (heads, -1)))
    weights = (probes.flatten(1, 2) @ image_keys.mT).softmax(-1)
    pooled = (weights @ image_values).unflatten(1, (-1, heads))
    value = torch.einsum("pthc,hdc->pthd", pooled, attention.v_proj.weight.unflatten(0, (heads, -1)))
    return attention.out_proj(value.flatten(2) + attention.v_proj.bias)


def _write(attention: Any, image_queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """The image attends to the tokens: (P, L, C)."""
    heads = attention.num_attention_heads
    key = attention.k_proj(keys).unflatten(-1, (heads, -1)) * attention.scaling
    probes = torch.einsum("pthd,hdc->pthc", key, attention.q_proj.weight.unflatten(0, (heads, -1)))
    offsets = (key * attention.q_proj.bias.view(heads, -1)).sum(-1, keepdim=True)
    scores = (probes.flatten(1, 2) @ image_queries.mT).unflatten(1, (-1, heads)) + offsets
    value = attention.v_proj(values).unflatten(-1, (heads, -1))
    messages = torch.einsum("pthd,chd->pthc", value, attention.out_proj.weight.unflatten(1, (heads, -1)))
    # Each head's weights add up to one, so each can carry its share of the bias.
    messages = messages + attention.out_proj.bias / heads
    return scores.softmax(1).flatten(1, 2).mT @ messages.flatten(1, 2)


def _double(convolution: Any, x: Tensor) -> Tensor:
    """A 2x2 transposed convolution of stride 2 as one product: (..., in) -> (..., 4, out)."""
    weight = convolution.weight.permute(2, 3, 1, 0).flatten(0, 2)
    return F.linear(x, weight, convolution.bias.repeat(4)).unflatten(-1, (4, -1))
