"""Where the marks of a small chart go. The template draws them as inline SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from lsegment.report.page import clip, figure

LEFT, RIGHT, TOP, BOTTOM = 56, 344, 10, 180
MARKS = 600
"""Of one series. More are thinned evenly."""


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: dict[float, str]
    log: bool = False

    @classmethod
    def over(cls, values: Iterable[float | None], log: bool = False, whole: bool = False) -> "Axis":
        """With round ticks: `whole` numbers only, if so asked."""
        finite = [value for value in values if is_number(value) and value is not None] or [0.0]
        low, high = min(finite), max(finite)
        if log:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            ticks = [m * 10.0**power for power in powers for m in ((1, 3) if len(powers) < 6 else (1,))]
            low, high = low / 1.15, high * 1.15
        else:
            margin = (high - low) * 0.04 or abs(high) * 0.05 or 1
            low, high = low - margin, high + margin
            unit = 10.0 ** math.floor(math.log10((high - low) / 5))
            step = max(next(m * unit for m in (1, 2, 5, 10, 20) if 6 * m * unit >= high - low), whole)
            ticks = [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return cls(low, high, {tick: figure(float(tick)) for tick in ticks if low <= tick <= high}, log)

    @classmethod
    def of_choices(cls, names: Sequence[str]) -> "Axis":
        """Choice k stands at k."""
        return cls(-0.5, len(names) - 0.5, {k: clip(name, 14) for k, name in enumerate(names)})

    def place(self, value: float, start: float, end: float) -> float:
        low, high, value = (math.log(v) if self.log else v for v in (self.low, self.high, value))
        return round(start + (end - start) * (value - low) / (high - low), 1)


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    x_label: str
    caption: str = ""
    series: list[dict[str, Any]] = field(default_factory=list)
    frame = (LEFT, RIGHT, TOP, BOTTOM)

    def add(
        self, shape: Literal["line", "dots", "ring"], tone: str, pairs: Iterable[tuple[Any, Any]]
    ) -> None:
        """`tone` is a class of the style sheet. Pairs that lack a number are passed over."""
        placed = [
            (self.x.place(x, LEFT, RIGHT), self.y.place(y, BOTTOM, TOP))
            for x, y in pairs
            if is_number(x) and is_number(y)
        ]
        if placed:
            marks = [*placed[: -1 : math.ceil(len(placed) / MARKS)], placed[-1]]
            shape = "dots" if shape == "line" and len(marks) == 1 else shape
            self.series.append({"shape": shape, "tone": tone, "marks": marks})

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        return [(self.x.place(tick, LEFT, RIGHT), text) for tick, text in self.x.ticks.items()]

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return [(self.y.place(tick, BOTTOM, TOP), text) for tick, text in self.y.ticks.items()]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
