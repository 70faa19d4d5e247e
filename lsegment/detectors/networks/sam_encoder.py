"""SAM's image encoder on an image that is not padded to its 1024 square.

The weights are those of transformers' `SamVisionEncoder`. The absolute and relative position tables are
cropped to the grid, so the image sits at the top left, as it would on the padded square.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def encode(encoder: Any, image: Tensor) -> Tensor:
    """(1, 3, height, width), normalised and a whole number of patches -> (rows, columns, channels)."""
    x = encoder.patch_embed.projection(image)[0].permute(1, 2, 0).contiguous()
    if encoder.pos_embed is not None:
        x += encoder.pos_embed[0, : x.shape[0], : x.shape[1]]
    for layer in encoder.layers:
        qkv = layer.attn.qkv(layer.layer_norm1(x))
        if layer.window_size:
            attended = _attend_in_windows(layer.attn, qkv, layer.window_size)
        else:
            attended = _attend(layer.attn, qkv[None])[0]
        x += layer.attn.proj(attended)
        x += layer.mlp(layer.layer_norm2(x))
    return encoder.neck(x[None])[0].permute(1, 2, 0)


def _attend_in_windows(attention: Any, qkv: Tensor, side: int) -> Tensor:
    """SAM pads with zeros and then projects. A zero projects to the bias, so padding with that spares work."""
    rows, columns, channels = qkv.shape
    down, across = -(-rows // side), -(-columns // side)
    bias = attention.qkv.bias
    padded = (qkv.new_zeros(channels) if bias is None else bias).repeat(down * side, across * side, 1)
    padded[:rows, :columns] = qkv
    windows = padded.view(down, side, across, side, channels).transpose(1, 2).flatten(0, 1)
    attended = _attend(attention, windows).unflatten(0, (down, across)).transpose(1, 2)
    return attended.reshape(down * side, across * side, -1)[:rows, :columns].contiguous()


def _attend(attention: Any, qkv: Tensor) -> Tensor:
    """(windows, rows, columns, 3 * channels) -> (windows, rows, columns, channels)."""
    count, rows, columns, _ = qkv.shape
    heads = attention.num_attention_heads
    query, key, value = qkv.reshape(count, rows * columns, 3, heads, -1).permute(2, 0, 3, 1, 4)
    bias = None
    if attention.use_rel_pos:
        grid = query.unflatten(2, (rows, columns))
        by_row = torch.einsum("bnhwc,hkc->bnhwk", grid, _relative(attention.rel_pos_h, rows))
        by_column = torch.einsum("bnhwc,wkc->bnhwk", grid, _relative(attention.rel_pos_w, columns))
        bias = by_row.contiguous()[..., None] + by_column.contiguous()[..., None, :]
        bias = bias.view(count, heads, rows * columns, rows * columns)
    attended = F.scaled_dot_product_attention(query, key, value, attn_mask=bias)
    return attended.transpose(1, 2).reshape(count, rows, columns, -1)


def _relative(table: Tensor, length: int) -> Tensor:
    """(length, length, channels): the entry for each offset. The table's middle is offset zero."""
    steps = torch.arange(length, device=table.device)
    return table[steps[:, None] - steps + len(table) // 2]
