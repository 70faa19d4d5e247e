"""How POP is learned. A model folder keeps these, since they also say how its templates are matched."""

from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from lsegment.settings import Settings, Share

MARGIN = 3
"""Around a box, for the spread edges of its object's outline."""


class PopTrainingSettings(Settings):
    examples: PositiveInt = 30
    """Of each class."""
    subclasses: PositiveInt = 8
    """The most for a class."""
    mirror: bool = True
    """Also learn from each example's mirror image."""
    iterations: NonNegativeInt = 4
    """Of EM with moving parts, after the rigid mixture has converged."""
    side: int = Field(30, ge=8, le=128)
    """Lattice points along the longer side of an object's box."""
    step: int = Field(6, ge=2, le=32)
    """Between reference points. A part is a square of twice this."""
    reach: int = Field(2, ge=0, le=8)
    """How far a part may move along each axis. 0 is the rigid model."""
    contrast: Share = 0.1
    """An edge's least step in brightness, as a share of the brighter side."""
    background: float = Field(0.03, gt=0, lt=1)
    """The probability of each edge feature off the objects, and the least on them."""
    ceiling: float = Field(0.9, gt=0, lt=1)
    """The highest probability in a template."""
    rho: float = Field(0.2, gt=0, lt=1)
    """A point where some edge is this likely belongs to the object's support."""
    reversal: Share = 0.15
    """An edge is at least this share as likely as its opposite: what lies behind may be darker or lighter."""

    @property
    def grid(self) -> int:
        """The side of a template: whole steps, and at least one part."""
        return max(-(-(self.side + 2 * MARGIN) // self.step), 2) * self.step

    @model_validator(mode="after")
    def _probabilities_ascend(self) -> Self:
        if not self.background < self.rho < self.ceiling:
            raise ValueError("background, rho and ceiling must ascend")
        return self
