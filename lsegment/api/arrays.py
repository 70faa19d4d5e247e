"""NumPy arrays from whatever a caller holds. Nothing here imports torch."""

from typing import Any

import numpy as np

from lsegment.errors import InputError


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")


def to_numpy(value: Any, what: str) -> np.ndarray:
    """From an array, a tensor on any device, or a list of either."""
    if is_tensor(value):
        tensor = value.detach().cpu()
        narrow = tensor.is_floating_point() and tensor.element_size() < 4  # NumPy has no bfloat16.
        return np.asarray((tensor.float() if narrow else tensor).numpy())
    if isinstance(value, list | tuple):
        value = [to_numpy(each, what) if is_tensor(each) else each for each in value]
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(f"{what}: its entries differ in shape") from error
