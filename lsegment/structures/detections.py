"""The candidates of one image."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np

from lsegment.structures.mask import Mask, Size

_COLUMNS = {
    "boxes_xyxy": np.float64,
    "scores": np.float64,
    "category_ids": np.int64,
    "mask_iou": np.float64,
    "occlusion": np.float64,
}


MAX_CANDIDATES = 5000


def require_few_enough(candidates: int) -> None:
    if candidates > MAX_CANDIDATES:
        raise ValueError(
            f"{candidates:,} candidates for one image are more than the limit of {MAX_CANDIDATES:,}"
        )


@dataclass(frozen=True, eq=False)
class Detections:
    """N candidates whose fields index together. Masks may overlap, be empty, or leave their boxes."""

    size: Size
    boxes_xyxy: np.ndarray
    """(N, 4), in pixels."""
    scores: np.ndarray
    category_ids: np.ndarray
    masks: tuple[Mask, ...]
    mask_iou: np.ndarray | None = None
    """The detector's own estimate of each mask's quality, where it gives one."""
    occlusion: np.ndarray | None = None
    """Higher is nearer the camera. Set by the occlusion stage."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "masks", tuple(self.masks))
        for name, dtype in _COLUMNS.items():
            if getattr(self, name) is None:
                continue
            values = np.asarray(getattr(self, name), dtype=dtype)
            expected = (len(self), 4) if name == "boxes_xyxy" else (len(self),)
            if values.shape != expected and (values.size or len(self)):
                raise ValueError(
                    f"{name} must have shape {expected} for {len(self)} masks, not {values.shape}"
                )
            if not np.isfinite(values).all():
                raise ValueError(f"{name} holds a value that is not a finite number")
            object.__setattr__(self, name, values.reshape(expected))
        for mask in self.masks:
            if mask.size != self.size:
                raise ValueError(
                    f"a mask is {mask.size[1]}x{mask.size[0]} but the image is {self.size[1]}x{self.size[0]}"
                )

    @classmethod
    def empty(cls, size: Size) -> "Detections":
        return cls(size, np.zeros((0, 4)), np.zeros(0), np.zeros(0, dtype=np.int64), ())

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, which: np.ndarray | slice) -> "Detections":
        """A subset, by positions, a boolean array or a slice."""
        positions = np.arange(len(self))[which]
        columns = {name: values[positions] for name, values in self._columns().items()}
        return Detections(self.size, masks=tuple(self.masks[i] for i in positions), **columns)

    @property
    def areas(self) -> np.ndarray:
        return np.array([mask.area for mask in self.masks], dtype=np.int64)

    def _columns(self) -> dict[str, np.ndarray]:
        present = (field.name for field in fields(self) if getattr(self, field.name) is not None)
        return {name: getattr(self, name) for name in present if name in _COLUMNS}

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Flat arrays, for the cache."""
        return self._columns() | {
            "size": np.array(self.size),
            "runs": np.concatenate([np.zeros((0, 2), dtype=np.int32), *(mask.runs for mask in self.masks)]),
            "offsets": np.cumsum([0, *(len(mask.runs) for mask in self.masks)]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Detections":
        height, width = arrays["size"].tolist()
        offsets = arrays["offsets"]
        masks = (
            Mask((height, width), arrays["runs"][offsets[i] : offsets[i + 1]])
            for i in range(len(offsets) - 1)
        )
        return cls((height, width), masks=tuple(masks), **{n: arrays[n] for n in _COLUMNS if n in arrays})
