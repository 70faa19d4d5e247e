"""What every source of occlusion scores is, and the `occlusion` section of a recipe."""

from typing import Literal, Protocol

import numpy as np

from lsegment.devices import Precision
from lsegment.settings import Settings
from lsegment.structures import Detections


class OcclusionSettings(Settings):
    method: Literal["ground-plane", "network", "files", "detector"] = "ground-plane"
    """A lower edge is nearer; a mask's mean inverse depth, from a network or files; or the detector's score."""
    model: str = "Intel/dpt-hybrid-midas"
    """`network`: a Hugging Face depth estimator, by name (`name@revision` pins it) or folder."""
    precision: Precision = "auto"
    """`network`: `auto` is half precision where the hardware has it, else fp32."""
    folder: str | None = None
    """`files`: a folder of depth files, laid out like the images. By default each is beside its image."""
    values: Literal["auto", "depth", "inverse-depth"] = "auto"
    """`depth` grows with distance. `auto` takes files as depth, and asks a network's config."""


class Occlusion(Protocol):
    """Built on the driver without torch, then pickled to the workers."""

    runs_network: bool
    fingerprint: str
    """Of the method, its settings and its weights. It does not cover the content of depth files."""

    def input_files(self, image_path: str, file_name: str) -> list[str]:
        """The files that `scores` may read for an image: a change to one is a change of input."""
        return []

    def scores(
        self, detections: Detections, pixels: np.ndarray | None, image_path: str, file_name: str, device: str
    ) -> np.ndarray:
        """A finite score for each candidate; higher is nearer. `pixels` is needed only if `runs_network`."""
        ...
