"""What `lsegment render` makes."""

from typing import Annotated, Literal, get_args

from pydantic import Field, NonNegativeInt, field_validator

from lsegment.settings import Settings

Split = Literal["train", "val", "test", "rotated", "enlarged", "street-train", "street-val", "street-test"]
SPLITS: tuple[Split, ...] = get_args(Split)
SCENES: dict[Split, int] = {
    "train": 5000,
    "val": 500,
    "test": 2000,
    "street-train": 1500,
    "street-val": 200,
    "street-test": 500,
}
"""The splits that are drawn, and their usual sizes. A split's place here seeds it."""
FROM_TEST: tuple[Split, ...] = ("rotated", "enlarged")


class RenderSettings(Settings):
    seed: NonNegativeInt = 0
    splits: tuple[Split, ...] = Field(("train", "val", "test", "rotated", "enlarged"), min_length=1)
    scenes: dict[Split, Annotated[int, Field(ge=1, le=1_000_000)]] = Field(default_factory=dict)
    """How many, for the splits that should not have their usual number."""

    @field_validator("scenes")
    @classmethod
    def _only_drawn_splits(cls, scenes: dict[Split, int]) -> dict[Split, int]:
        if not scenes.keys().isdisjoint(FROM_TEST):
            raise ValueError("rotated and enlarged are the test scenes again; set scenes.test")
        return scenes

    def count(self, split: Split) -> int:
        return (SCENES | self.scenes)[drawn_as(split)]


def drawn_as(split: Split) -> Split:
    return "test" if split in FROM_TEST else split
