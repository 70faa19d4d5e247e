"""Where networks run, and in what precision."""

import os
from contextlib import AbstractContextManager
from typing import Any, Literal

DeviceChoice = Literal["auto", "cuda", "cpu"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def compute_dtype(device: str, precision: Precision) -> Any:
    """The torch dtype to compute in. `auto` takes half precision only where the hardware has it."""
    import torch

    if precision != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    if device.startswith("cuda"):
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(device: str, precision: Precision) -> AbstractContextManager[Any]:
    import torch

    dtype = compute_dtype(device, precision)
    return torch.autocast(torch.device(device).type, dtype, enabled=dtype != torch.float32)
