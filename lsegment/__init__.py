"""Keep the candidates of a detector that best explain the image."""

import importlib

from lsegment.errors import InputError

__all__ = ["InputError", "Result", "Segmenter", "as_detections"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    """The API loads on first use, so that the command line starts without NumPy. The stub has its types."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("lsegment.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
