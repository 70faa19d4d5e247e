"""From a network's label table to categories."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lsegment.errors import InputError
from lsegment.structures import BACKGROUND, Categories, Category
from lsegment.structures.categories import name_key

_PLACEHOLDERS = {"n/a", "", BACKGROUND}
# COCO numbers 91 classes but annotates 80. Some label tables name the other slots, and some write N/A.
_COCO_UNUSED = {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83}


def label_table(name: str, config: Mapping[str, Any]) -> dict[int, str]:
    """A Hugging Face config's `id2label`, in order."""
    try:
        return dict(sorted((int(label), str(text)) for label, text in config["id2label"].items()))
    except (KeyError, AttributeError, ValueError) as error:
        raise InputError(f"{name}: its config.json does not name its classes (id2label)") from error


def stuff_labels(table: Mapping[int, str]) -> set[int]:
    """The stuff in COCO's panoptic and Cityscapes' tables. Configs do not say, so others have none."""
    if len(table) == 133 and (table.get(0), table.get(79)) == ("person", "toothbrush"):
        return set(range(80, 133))
    if len(table) == 19 and (table.get(0), table.get(11)) == ("road", "person"):
        return set(range(11))
    return set()


def things_of(name: str, table: Mapping[int, str], keep: Sequence[str] | None) -> Categories:
    """The classes named in `keep`; by default, all but stuff and empty slots. Ids are the labels."""
    is_coco = len(table) in (90, 91) and (table.get(1), table.get(90)) == ("person", "toothbrush")
    unused = _COCO_UNUSED if is_coco else set()
    real = Categories(
        Category(label, text)
        for label, text in table.items()
        if label not in unused and name_key(text) not in _PLACEHOLDERS
    )
    if keep is None:
        stuff = stuff_labels(table)
        things = Categories(category for category in real if category.id not in stuff)
    else:
        _require(real, keep, "things")
        wanted = set(map(name_key, keep))
        things = Categories(category for category in real if name_key(category.name) in wanted)
    if not len(things):
        raise InputError(f"{name}: no classes are left to detect")
    return things


def renamed(categories: Categories, rename: Mapping[str, str]) -> tuple[Categories, dict[int, int]]:
    """The categories under their new names, and each old id's new one. Namesakes share the first's id."""
    _require(categories, rename, "rename")
    new_names = {name_key(old): new for old, new in rename.items()}
    merged: dict[str, Category] = {}
    new_ids = {}
    for category in categories:
        name = new_names.get(name_key(category.name), category.name)
        new_ids[category.id] = merged.setdefault(name_key(name), Category(category.id, name)).id
    return Categories(merged.values()), new_ids


def _require(categories: Categories, names: Iterable[str], key: str) -> None:
    for name in names:
        if categories.named(name) is None:
            nearest = difflib.get_close_matches(name, [category.name for category in categories], n=1)
            hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"detector.{key}: the detector reports no class {name!r}{hint}")
