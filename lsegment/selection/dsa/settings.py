"""The `selector` section of a recipe, for `dsa`."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from lsegment.generative.decoder.fits import FitSettings
from lsegment.selection.base import SelectorSettings
from lsegment.selection.suppression import Method, Suppression
from lsegment.settings import Share


class DsaSettings(Suppression, SelectorSettings):
    name: str = "dsa"
    model: str = "shapes-decoder"
    """A folder from `lsegment train generative` with `generative.kinds=[decoder]`, or the shipped model's name."""
    suppression: Method | None = None
    """Run ahead of the search, with `iou`, `decay` and `per_class`."""
    min_score: float = 0.02
    """Candidates that score lower after suppression are not fitted."""
    max_candidates: PositiveInt = 300
    """...nor any but this many of the best."""

    penalty: float = 20.0
    """Added to the loss for each object."""
    sigma: NonNegativeFloat = 0.3
    """The loss weighs each object's divergence by 2 sigma^2."""
    score_weight: NonNegativeFloat = 1.0
    """...and by this, minus the log of its label's score, and of how well its size suits its class."""
    relative: bool = True
    """Squared errors are in units of the image's mean lit pixel, so that dark scenes are judged as bright ones."""
    leniency: Share = 0.85
    """This share of a pixel's error is measured from the range of it and its neighbours, which forgives an outline."""
    search: Literal["local", "greedy"] = "local"
    """`greedy` is algorithm 3. `local` repeats it, and also removes objects and finds their order."""
    max_iou: Share = 0.65
    """Two objects of one class cannot both be kept if the boxes around them overlap by more."""
    min_visible: NonNegativeInt = 50
    min_visible_share: Share = 0.1
    """An object cannot enter with fewer pixels in view, or a smaller share of its own."""

    rounds: PositiveInt = 4
    """The most times that objects are fitted, each time among those that the last search kept."""
    rivals: NonNegativeInt = 2
    """Other labels that are fitted for a doubtful object: those whose starts match best."""
    fit: FitSettings = FitSettings()
