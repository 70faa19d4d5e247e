"""SAM's image encoder on an image that is not padded to its 1024 square.

The weights are those of transformers' `SamVisionEncoder`. The absolute and relative position tables are
cropped to the grid, so the image sits at the top left, as it would on the padded square.
"""

from typing import Any

import torch
from torch import Tensor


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
    """SAM pads with zeros and then projects. A zero projects to the bias, so padding with it saves work."""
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
    queries, keys = [query * attention.scale], [key]
    if attention.use_rel_pos:
        # A query's bias is a term for the key's row plus one for its column. As extra channels, against
        # one-hot channels of the keys, it comes out of the same product as the scores.
        grid = query.unflatten(2, (rows, columns))
        by_row = torch.einsum("bnhwc,hkc->bnhwk", grid, _relative(attention.rel_pos_h, rows))
        by_column = torch.einsum("bnhwc,wkc->bnhwk", grid, _relative(attention.rel_pos_w, columns))
        queries += [by_row.flatten(2, 3), by_column.flatten(2, 3)]
        row, column = (torch.eye(n, dtype=qkv.dtype, device=qkv.device) for n in (rows, columns))
        places = torch.cat([row[:, None].expand(-1, columns, -1), column.expand(rows, -1, -1)], -1)
        keys.append(places.flatten(0, 1).expand(count, heads, -1, -1))
    query, key = torch.cat(queries, -1), torch.cat(keys, -1)
    # A head at a time keeps the scores in cache; on a CPU that is over twice as fast as fused attention.
    attended = [(query[:, h] @ key[:, h].mT).softmax(-1) @ value[:, h] for h in range(heads)]
    return torch.cat(attended, -1).view(count, rows, columns, -1)


def _relative(table: Tensor, length: int) -> Tensor:
    """(length, length, channels): the entry for each offset. The table's middle is offset zero."""
    steps = torch.arange(length, device=table.device)
    return table[steps[:, None] - steps + len(table) // 2]
