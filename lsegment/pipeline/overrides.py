"""`--set KEY=VALUE`, and what to say when settings are wrong."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from lsegment.datasets.text import parse_yaml
from lsegment.errors import InputError
from lsegment.settings import Settings

S = TypeVar("S", bound=Settings)


def parse_assignment(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {assignment}: expected KEY=VALUE")
    return key.strip(), parse_yaml(text, f"--set {key}")


def assign(tree: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[last] = value


def dotted_keys(settings: type[Settings], prefix: str = "") -> Iterator[str]:
    for name, field in settings.model_fields.items():
        yield prefix + name
        if isinstance(field.default, Settings):
            yield from dotted_keys(type(field.default), f"{prefix}{name}.")


def key_of(fault: ErrorDetails) -> str:
    return ".".join(str(part) for part in fault["loc"] if part != "[key]")


def wrong_value(fault: ErrorDetails) -> str:
    if isinstance(cause := fault.get("ctx", {}).get("error"), InputError):
        return str(cause)
    is_section = fault["type"] == "value_error" and isinstance(fault["input"], dict)
    got = "" if is_section else f"; got {fault['input']!r}"
    return f"{key_of(fault)}: {fault['msg'].removeprefix('Value error, ')}{got}"


def nearest_key(key: str, known: Sequence[str]) -> str:
    same_ending = [other for other in known if other.endswith("." + key.rsplit(".", 1)[-1])]
    nearest = difflib.get_close_matches(key, known, n=1, cutoff=0.8) or same_ending
    return (nearest or difflib.get_close_matches(key, known, n=1, cutoff=0))[0]


def settings_from(settings: type[S], assignments: Sequence[str]) -> S:
    """The defaults, then each `KEY=VALUE`."""
    tree: dict[str, Any] = {}
    for assignment in assignments:
        assign(tree, *parse_assignment(assignment))
    try:
        return settings.model_validate(tree)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] != "extra_forbidden":
            raise InputError(wrong_value(fault)) from error
        nearest = nearest_key(key_of(fault), list(dotted_keys(settings)))
        raise InputError(f"unknown key {key_of(fault)}; did you mean {nearest}?") from error
