"""Faster convolutions for inference."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from lsegment import devices


def fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm into the convolution before it.

    Only where the order of a module's children is known to be the order in which they run.
    """
    for parent in list(network.modules()):
        if not (
            isinstance(parent, nn.Sequential | nn.ModuleDict) or type(parent).__module__.endswith("resnet")
        ):
            continue
        children: list[tuple[str, Any]] = list(parent.named_children())
        for (_, conv), (name, norm) in pairwise(children):
            is_plain = type(norm) is nn.BatchNorm2d or type(norm).__name__.endswith("FrozenBatchNorm2d")
            if type(conv) is nn.Conv2d and is_plain:
                # transformers' frozen batch norms keep their epsilon, 1e-5, in `forward`.
                eps = getattr(norm, "eps", 1e-5)
                conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(
                    conv.weight, conv.bias, norm.running_mean, norm.running_var, eps, norm.weight, norm.bias
                )
                setattr(parent, name, nn.Identity())


def run_in_half(part: nn.Module, precision: devices.Precision, device: str) -> None:
    """Make a convolutional part of a network run in half precision and channels-last, but take and give fp32.

    Such parts are most of the work. The rest stays in fp32, as bf16 would put a box's edges on a grid of
    256 steps.
    """
    forward = part.to(memory_format=torch.channels_last).forward

    def in_half(pixel_values: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        with devices.autocast(device, precision):
            features = forward(pixel_values.contiguous(memory_format=torch.channels_last), *args, **kwargs)
        return tree_map_only(torch.Tensor, lambda t: t.float() if t.is_floating_point() else t, features)

    part.forward = in_half


def streamline(part: nn.Module, precision: devices.Precision, device: str) -> None:
    """`run_in_half` for inference alone: batch norms are folded, and weights are stored as they are used."""
    fold_batch_norms(part)
    for module in part.modules():
        if type(module) is nn.Conv2d:
            module.to(dtype=devices.compute_dtype(device, precision))
    run_in_half(part, precision, device)
