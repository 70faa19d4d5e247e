"""A run's folder.

`run.json` says `running` before anything else changes, and `complete` after everything has. Between the
two, results arrive as numbered parts. A part of `candidates/` is written before its twin in `images/`, and
only the twin makes it count, so a kill at any moment leaves whole images or nothing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lsegment.errors import InputError, RunError
from lsegment.storage import files
from lsegment.storage.claim import CLAIMS
from lsegment.storage.markers import RUN_MARKER
from lsegment.storage.scratch import Scratch
from lsegment.storage.tables import encode_table, read_table, write_table

FORMAT_VERSION = 1
MANIFEST = "run.json"
REPORT = "report.html"
WORK = ".work"
PUBLISHED = ".published"
_LITTER = (CLAIMS, files.PARTIAL_PREFIX, "lost+found", ".DS_Store", ".gitkeep", ".gitignore", ".nfs", "._")
_RESULTS = (PUBLISHED, REPORT, "panoptic.json", "pq.parquet", "images", "candidates", "panoptic", WORK)


def require_lasting(folder: str) -> None:
    """Ray unpacks a job's working folder in a temporary place, and deletes it when the job ends."""
    if "/runtime_resources/working_dir_files/" in folder:
        raise InputError(
            f"{folder}: inside the job's temporary working folder, which Ray deletes; "
            "give an absolute path on a shared disk, or an s3:// URL"
        )


def require_ours_or_empty(folder: str, marker: str, what: str) -> None:
    """Refuse to write among other people's files."""
    if files.exists(folder) and not files.is_folder(folder):
        raise InputError(f"{folder}: a file, not a folder")
    names = [name for name in files.names_in(folder) if not name.startswith(_LITTER)]
    if names and not files.exists(files.join(folder, marker)):
        raise InputError(
            f"{folder}: holds other files (such as {names[0]}) and is not {what}; choose a new folder"
        )


@dataclass(frozen=True)
class RunFolder:
    path: str

    def file(self, *names: str) -> str:
        return files.join(self.path, *names)

    def manifest(self) -> dict[str, Any] | None:
        """None for a folder in which a run may start."""
        if not files.exists(self.file(MANIFEST)) or not (self._is_marked() or self._describes_a_run()):
            require_ours_or_empty(self.path, RUN_MARKER, "an lsegment run")
            return None
        manifest: dict[str, Any] = files.read_json(self.file(MANIFEST))
        if manifest.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{self.file(MANIFEST)}: format {manifest.get('format_version')} needs a newer lsegment"
            )
        return manifest

    def _is_marked(self) -> bool:
        return files.exists(self.file(RUN_MARKER))

    def _describes_a_run(self) -> bool:
        """A copy may have lost its hidden files."""
        try:
            manifest = files.read_json(self.file(MANIFEST))
        except InputError:
            return False
        return isinstance(manifest, dict) and manifest.get("kind") == "lsegment run"

    def complete_manifest(self) -> dict[str, Any]:
        manifest = self.manifest() if files.exists(self.file(MANIFEST)) else None
        if manifest is None:
            raise InputError(f"{self.path}: not an lsegment run (no {MANIFEST})")
        if manifest["status"] != "complete":
            raise InputError(f"{self.path}: the run is not complete; give its command again to finish it")
        return manifest

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        files.write_bytes(self.file(RUN_MARKER), b"")
        files.write_json(
            self.file(MANIFEST), {"kind": "lsegment run", "format_version": FORMAT_VERSION, **manifest}
        )

    def clear(self) -> None:
        """Delete the results, and nothing that a user put beside them."""
        for name in _RESULTS:
            files.remove(self.file(name))

    def parts(self, table: str = "images") -> list[str]:
        return [name for name in files.names_in(self.file(table)) if name.startswith("part-")]

    def rows(self, columns: list[str]) -> Iterator[dict[str, Any]]:
        """Of `images/`, one part in memory at a time."""
        for name in self.parts():
            yield from read_table(self.file("images", name), columns).to_pylist()

    def next_part(self) -> int:
        return max((int(name[5:].split(".")[0]) for name in self.parts()), default=-1) + 1

    def commit(self, number: int, images: pa.Table | None, candidates: pa.Table | None) -> None:
        for table, rows in (("candidates", candidates), ("images", images)):
            if rows is not None:
                path = self.file(table, f"part-{number:06d}.parquet")
                # Never a replacement: a run that was paused after its last look at the claim ends here.
                if not files.create(path, encode_table(rows), durable=True):
                    raise RunError(f"{path}: another run wrote it, so this one stops")

    def keep_only(self, pngs: Mapping[str, str]) -> None:
        """Keep the rows and PNGs of these images, by id as text. Whatever else a run left goes."""
        files.remove(self.file(REPORT))
        wanted = Scratch()
        wanted.update((self.file(png), None) for png in pngs.values())
        files.remove_files(f.path for f in files.walk(self.file("panoptic")) if f.path not in wanted)
        for name in ("panoptic.json", "pq.parquet", WORK):
            files.remove(self.file(name))
        for folder in (self.path, self.file("images"), self.file("candidates")):
            for name in files.names_in(folder):
                if name.startswith(files.PARTIAL_PREFIX):
                    files.remove_file(files.join(folder, name))
        images, candidates = set(self.parts()), set(self.parts("candidates"))
        for name in sorted(images | candidates):
            ids = read_table(self.file("images", name), ["image_id"])["image_id"] if name in images else None
            kept = [] if ids is None else [i for i in ids.to_pylist() if str(i) in pngs]
            for table, present in (("images", images), ("candidates", candidates)):
                if name in present:
                    self._filter(self.file(table, name), kept)

    @staticmethod
    def _filter(path: str, ids: list[Any]) -> None:
        table = read_table(path)
        wanted = table.filter(pc.is_in(table["image_id"], pa.array(ids, table["image_id"].type)))
        if not len(wanted):
            files.remove_file(path)
        elif len(wanted) < len(table):
            write_table(path, wanted)
