"""Numbers and flags in annotation files, which scripts and spreadsheets spell in many ways."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from lsegment.structures import Categories

_WHOLE, _FLAG = TypeAdapter(int), TypeAdapter(bool)


def whole(value: Any) -> int:
    """7, 7.0 and "7" are 7. A fraction is refused, not rounded."""
    try:
        return value if type(value) is int else _WHOLE.validate_python(value)
    except ValidationError:
        raise ValueError(f"{value!r} is not a whole number") from None


def flag(value: Any) -> bool:
    """0, "0", "false" and null are all false."""
    try:
        return bool(value) and _FLAG.validate_python(value)
    except ValidationError:
        raise ValueError(f"{value!r} is neither 0 nor 1") from None


def parse_categories(entries: list[dict[str, Any]]) -> Categories:
    if nameless := [entry["id"] for entry in entries if entry.get("name") is None]:
        raise ValueError(f"category {nameless[0]} has no name")
    return Categories.from_coco(
        {"id": whole(entry["id"]), "name": entry["name"]}
        | ({} if entry.get("isthing") is None else {"isthing": flag(entry["isthing"])})
        for entry in entries
    )
