"""One `render` call: the scenes that it draws, and the annotation files that it writes."""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from lsegment.datasets.scenes.files import Entry, write_scene
from lsegment.datasets.scenes.settings import SPLITS, RenderSettings, Split, drawn_as
from lsegment.datasets.scenes.shapes import CATEGORIES
from lsegment.datasets.scenes.studio import require_opengl
from lsegment.storage import files
from lsegment.storage.claim import Claim
from lsegment.storage.workspace import CHECKPOINTS, Workspace
from lsegment.watcher import Watcher

SCENES_PER_TASK = 50
ANNOTATIONS = "instances.json"


@dataclass(frozen=True)
class Batch:
    """Scenes for one task. Its entries are saved last, and mark it as done."""

    splits: tuple[Split, ...]
    seed: int
    numbers: range

    def file(self, folder: str, split: Split) -> str:
        return files.join(folder, CHECKPOINTS, f"{split}-{self.numbers.start}.json")

    def draw(self, claim: Claim) -> int:
        claim.check()
        scenes = [write_scene(claim.folder, self.splits, self.seed, number) for number in self.numbers]
        for split, entries in zip(self.splits, zip(*scenes, strict=True), strict=True):
            files.write_bytes(self.file(claim.folder, split), json.dumps(entries).encode())
        return len(scenes)


Engine = Callable[[list[Batch], Claim], Iterable[int]]


def in_process(batches: list[Batch], claim: Claim) -> Iterator[int]:
    return (batch.draw(claim) for batch in batches)


class RenderJob:
    """Building one checks the call, and changes nothing."""

    def __init__(self, output: str, settings: RenderSettings, overwrite: bool = False) -> None:
        self.counts = {split: settings.count(split) for split in sorted(settings.splits)}
        self.workspace = Workspace.open(output, "render", [settings.seed, self.counts], overwrite)
        together: dict[Split, list[Split]] = defaultdict(list)
        for split in self.counts:
            together[drawn_as(split)].append(split)
        self.batches = [
            Batch(tuple(splits), settings.seed, range(settings.count(kind))[start : start + SCENES_PER_TASK])
            for kind, splits in together.items()
            for start in range(0, settings.count(kind), SCENES_PER_TASK)
        ]
        is_whole = all(files.exists(self.workspace.file(split, ANNOTATIONS)) for split in self.counts)
        self.is_done = self.workspace.is_complete and is_whole and not overwrite
        if not self.is_done:
            require_opengl()

    def run(self, engine: Engine = in_process, watcher: Watcher | None = None) -> None:
        if self.is_done:
            return
        with self.workspace.working() as claim:
            folder, watcher = claim.folder, watcher or Watcher()
            if not files.exists(self.workspace.file(CHECKPOINTS)):
                # An earlier call's annotations would describe other images.
                for split in filter(files.is_folder, (files.join(folder, s) for s in SPLITS)):
                    files.remove(split)
            left = [b for b in self.batches if not files.exists(b.file(folder, b.splits[-1]))]
            total = sum(len(batch.numbers) for batch in left)
            for done in itertools.accumulate(engine(left, claim) if left else ()):
                watcher.progress("rendering", done, total)
            for split in self.counts:
                self._write_annotations(split)

    def _write_annotations(self, split: Split) -> None:
        def entries() -> Iterator[Entry]:
            for batch in self.batches:
                if split in batch.splits:
                    yield from itertools.starmap(
                        Entry, files.read_json(batch.file(self.workspace.path, split))
                    )

        objects = (annotation for entry in entries() for annotation in entry.annotations)
        sections = {
            "images": (entry.image for entry in entries()),
            "annotations": ({"id": k, **annotation} for k, annotation in enumerate(objects, 1)),
            "categories": CATEGORIES.to_coco(),
        }
        files.write_json_lists(self.workspace.file(split, ANNOTATIONS), sections)
