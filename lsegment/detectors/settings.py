"""The `detector` section of a recipe."""

from typing import Annotated, Any

from pydantic import Field, JsonValue, PositiveInt

from lsegment.devices import Precision
from lsegment.settings import Settings, Share

Side = Annotated[int, Field(ge=32, le=8192)]


class DetectorSettings(Settings):
    """The defaults are the `coco` recipe. Each kind reads only the keys that mention it, or no kind."""

    kind: str = "boxes-sam"
    """`boxes-sam`, `segmenter`, `maskrcnn`, or the import path `module:Class` of your own detector."""
    model: str = "facebook/detr-resnet-50"
    """A hub name (`name@revision` pins it) or folder; for `maskrcnn`, also a torchvision name or a file."""
    min_score: Share = 0.05
    """Candidates must score above this. Keep it low: selection needs a choice."""
    max_candidates: PositiveInt = 100
    """Only this many of an image's candidates are kept, best first."""
    short_side: Side | None = None
    """Images are scaled to this short side. By default 704 for DETR, else the model's own size."""
    long_side: Side | None = None
    """...unless the long side would pass this. By default the model's own limit."""
    precision: Precision = "auto"
    """`auto` is half precision where the hardware has it, else fp32."""
    things: tuple[str, ...] | None = None
    """The detector's classes to keep, by its own names. By default all that are not known to be stuff."""
    rename: dict[str, str] = Field(default_factory=dict)
    """From the detector's class names to the dataset's. Several may go to one."""

    mask_model: str = "facebook/sam-vit-base"
    """`boxes-sam`: the SAM that turns boxes into masks."""
    mask_side: Side = 768
    """`boxes-sam`: the long side at which SAM sees the image, at most its own 1024."""

    classes: tuple[str, ...] | None = None
    """`maskrcnn`: the names of a checkpoint's labels 1, 2, ..., if it does not hold them itself."""
    backbone: str | None = None
    """`maskrcnn`: the timm model under a checkpoint's FPN. By default the checkpoint's, else ResNet-50."""
    nms_iou: Share = 0.7
    """`maskrcnn`: boxes of one class that overlap more are suppressed. torchvision's own is 0.5."""

    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Your own class: keyword arguments for its constructor."""

    def pick(self, *keys: str) -> dict[str, Any]:
        """These keys' values, as JSON holds them."""
        return self.model_dump(mode="json", include=set(keys))
