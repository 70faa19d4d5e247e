"""One `export` call: the formats by name, and what it may do to its folder."""

from lsegment.devices import usable_cores
from lsegment.errors import InputError
from lsegment.export.base import Format
from lsegment.export.photos import Photos
from lsegment.export.reading import Run
from lsegment.settings import import_class
from lsegment.storage import files
from lsegment.storage.latest import run_or_pointer
from lsegment.storage.workspace import Workspace
from lsegment.watcher import Watcher

FORMATS = {
    "coco": "lsegment.export.coco_instances:CocoInstances",
    "coco-results": "lsegment.export.coco_results:CocoResults",
    "yolo": "lsegment.export.yolo:Yolo",
    "semantic": "lsegment.export.semantic:Semantic",
    "overlays": "lsegment.export.overlays:Overlays",
}
MOST_THREADS = 8
"""Also the number for S3, where threads mostly wait."""


class ExportJob:
    """Building one checks the call, and changes nothing. `source` and `images` say where photos are now."""

    def __init__(
        self,
        run: str,
        name: str,
        output: str,
        overwrite: bool = False,
        source: str | None = None,
        images: str | None = None,
    ) -> None:
        if name not in FORMATS:
            raise InputError(f"unknown format {name!r}; choose from {', '.join(FORMATS)}")
        self.format: type[Format] = import_class(FORMATS[name])
        self.folder = run_or_pointer(run)
        self.manifest = self.folder.complete_manifest()
        output = files.absolute(output)
        if files.is_within(output, self.folder.path):
            raise InputError(f"{output} is inside the run, which stays as it is; choose another output")
        for path in filter(None, (self.folder.path, source or self.manifest["source"], images)):
            if files.is_within(files.absolute(path), output):
                raise InputError(f"{path} is inside the output {output}; choose another output")
        call = [self.manifest[key] for key in ("call", "started", "finished")]
        self.workspace = Workspace.open(output, f"export {name}", call, overwrite)
        self.is_done = self.workspace.is_complete and not overwrite
        wanted = self.format.needs_photos and not self.is_done
        self.photos = Photos(self.manifest, source, images, output) if wanted else None

    def run(self, watcher: Watcher | None = None, threads: int | None = None) -> None:
        if self.is_done:
            return
        remote = files.is_remote(self.folder.path) or files.is_remote(self.workspace.path)
        threads = threads or (MOST_THREADS if remote else min(usable_cores(), MOST_THREADS))
        run = Run(self.folder, self.manifest, self.photos, threads, watcher or Watcher())
        with self.workspace.working():
            litter = (n for n in files.names_in(self.workspace.path) if n.startswith(files.PARTIAL_PREFIX))
            for name in filter(None, (self.format.file, *self.format.folders, *litter)):
                files.remove(self.workspace.file(name))
            self.format(run, self.workspace.path).write()
