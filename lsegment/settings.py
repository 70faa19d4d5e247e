"""The base of every section of a recipe, and the loading of classes that a recipe names."""

import pkgutil
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from lsegment.errors import InputError, describe

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Immutable, and strict about keys. Importing a subclass must not import torch or Ray."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


def import_class(path: str) -> Any:
    """The class at `package.module:Name`."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {path}: {describe(error)}") from error
