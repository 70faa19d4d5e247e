"""Selectors by name. A name with a colon is the import path of a user's own `Selector`."""

import inspect
from typing import Any

from lsegment.errors import InputError
from lsegment.selection.base import Selector
from lsegment.settings import import_class

DEFAULT_SELECTOR = "posterior"
SELECTORS = {
    "posterior": "lsegment.selection.posterior.selector:Posterior",
    "heuristic": "lsegment.selection.heuristic:Heuristic",
    "mpps": "lsegment.selection.thesis:Mpps",
    "dsam": "lsegment.selection.thesis:Dsam",
    "dsa": "lsegment.selection.dsa.selector:Dsa",
    "pop": "lsegment.selection.pop:Pop",
    "nms": "lsegment.selection.suppression:Nms",
    "soft-nms": "lsegment.selection.suppression:SoftNms",
    "diou-nms": "lsegment.selection.suppression:Nms",
}
_REGISTERED: dict[str, type] = {}


def register(own: type) -> str:
    """A name, good in this process, for a class that may have no import path: a notebook's, or a function's."""
    name = f"{own.__module__}:{own.__qualname__}"
    while _REGISTERED.setdefault(name, own) is not own:  # A cell that is run again makes a new class.
        name += "'"
    return name


def selector_class(name: str) -> type[Selector[Any]]:
    if name not in SELECTORS and ":" not in name:
        raise InputError(
            f"unknown selector {name!r}; choose from {', '.join(SELECTORS)}, or give module:Class"
        )
    found = _REGISTERED.get(name) or import_class(SELECTORS.get(name, name))
    if not (isinstance(found, type) and issubclass(found, Selector)):
        raise InputError(f"{name} is not a subclass of lsegment.selection.base.Selector")
    if inspect.isabstract(found):
        raise InputError(f"{name} needs a `decide` method; see lsegment.selection.base")
    return found
