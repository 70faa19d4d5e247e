"""What every export format is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from lsegment.export.reading import Run
from lsegment.storage import files


class Format(ABC):
    file: ClassVar[str | None] = None
    """The file by which tools open the export. It appears whole, and last."""
    folders: ClassVar[tuple[str, ...]] = ()
    """What else it writes."""
    needs_photos: ClassVar[bool] = False

    def __init__(self, run: Run, folder: str) -> None:
        self.run, self.folder = run, folder

    @abstractmethod
    def write(self) -> None: ...

    def path(self, *names: str) -> str:
        return files.join(self.folder, *names)


def exhaust(work: Iterator[None]) -> None:
    for _ in work:
        pass
