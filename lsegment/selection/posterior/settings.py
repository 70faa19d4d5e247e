"""The `selector` section for `posterior`, and the `selector_training` section."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from lsegment import hub
from lsegment.devices import Precision
from lsegment.selection.base import Order, SelectorSettings
from lsegment.settings import Settings, Share


class PosteriorSettings(SelectorSettings):
    name: str = "posterior"
    model: str = "coco-posterior"
    """A folder from `lsegment train selector`, or the shipped model's name."""
    penalty: float = 0.27
    """A candidate is kept if its expected matched IoU exceeds this. Half of the PQ is the best value."""
    min_score: float | None = None
    """Candidates that the detector scores lower are discarded, whatever their probability."""
    overlap: Share = 0.5
    """A candidate is discarded if better ones of its class cover more than this share of it."""
    rival_iou: Share = 0.7
    """...or if it has a higher IoU than this with a better one of any class."""
    order: Literal["likelihood"] | Order = "likelihood"
    """Who gets contested pixels: the mask most likely to hold them, or the first in an order."""
    refine: bool = True
    """Whether masks are refined. If not, the output holds the detector's own pixels."""
    backbone: str | None = None
    """A folder with a copy of the model's backbone, for machines that cannot reach the hub."""
    precision: Precision = "auto"
    """Of the backbone."""


class SelectorTrainingSettings(Settings):
    backbone: str | None = "facebook/dinov2-small"
    """A DINOv2 model's hub name or folder. Null fits a model without feature likelihoods."""
    patches: PositiveInt = 800
    """Images are scaled so that the backbone sees about this many patches."""
    precision: Precision = "auto"
    refiner_steps: NonNegativeInt = 700
    """With 0, masks lose their far islands and are otherwise left as they are."""
    scorer_steps: PositiveInt = 500
    detector_name: str | None = None
    """What the model records as its detector. Give it when the candidates come from a results file."""


def resolve_backbone(name: str) -> hub.HubModel:
    return hub.resolve(name, check=hub.expect("a DINOv2 model", "Dinov2Model", "Dinov2WithRegistersModel"))
