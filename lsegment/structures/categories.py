"""The classes of a dataset, a detector or a model."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

BACKGROUND = "background"


def name_key(name: str) -> str:
    """Names are compared without case, however accents are encoded, and with `_` and `-` as spaces."""
    name = unicodedata.normalize("NFKC", name)
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())


@dataclass(frozen=True)
class Category:
    id: int
    name: str
    isthing: bool = True


class Categories:
    """Ordered categories. Ids are any integers; two sets of categories are matched by name alone."""

    def __init__(self, categories: Iterable[Category]) -> None:
        self._by_position = tuple(categories)
        self.ids = np.array([category.id for category in self], dtype=np.int64)
        self.isthing = np.array([category.isthing for category in self], dtype=bool)
        self._position = {category.id: position for position, category in enumerate(self)}
        self._by_name = {name_key(category.name): category for category in reversed(self._by_position)}
        if len(self._position) != len(self):
            raise ValueError(f"category id {Counter(self.ids.tolist()).most_common(1)[0][0]} is used twice")

    @classmethod
    def from_coco(cls, entries: Iterable[dict[str, Any]]) -> "Categories":
        """From COCO's `categories`. With no `isthing`, all but `background` are things."""
        return cls(
            Category(
                int(e["id"]), str(e["name"]), bool(e.get("isthing", name_key(str(e["name"])) != BACKGROUND))
            )
            for e in entries
        )

    def to_coco(self) -> list[dict[str, Any]]:
        return [{"id": c.id, "name": c.name, "isthing": int(c.isthing)} for c in self]

    def __iter__(self) -> Iterator[Category]:
        return iter(self._by_position)

    def __len__(self) -> int:
        return len(self._by_position)

    def __contains__(self, category_id: object) -> bool:
        return category_id in self._position

    def __getitem__(self, category_id: int) -> Category:
        return self._by_position[self._position[category_id]]

    def positions(self, ids: np.ndarray) -> np.ndarray:
        """Where each id stands in the order."""
        return np.array([self._position[i] for i in ids.tolist()], dtype=np.int64)

    def named(self, name: str) -> Category | None:
        return self._by_name.get(name_key(name))

    def match(self, other: "Categories") -> dict[int, int]:
        """For each of our ids whose name `other` has too, the id there."""
        return {c.id: twin.id for c in self if (twin := other.named(c.name))}

    @property
    def things(self) -> "Categories":
        return Categories(category for category in self if category.isthing)

    @property
    def background(self) -> Category:
        """The stuff category named `background`: ours if we have one, else one past the highest id."""
        own = (c for c in self if not c.isthing and name_key(c.name) == BACKGROUND)
        return next(own, None) or Category(int(self.ids.max(initial=0)) + 1, BACKGROUND, isthing=False)

    @property
    def has_real_stuff(self) -> bool:
        background = self.background
        return any(not category.isthing and category != background for category in self)

    def things_and_background(self) -> "Categories":
        return Categories([*self.things, self.background])
