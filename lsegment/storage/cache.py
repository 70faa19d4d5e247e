"""Candidates and evidence, shared between runs. Losing any of it costs time and nothing else."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors
import safetensors.numpy

from lsegment.errors import InputError, RunError
from lsegment.storage import files
from lsegment.storage.markers import CACHE_MARKER
from lsegment.storage.models import pack_arrays

SPARE_BYTES = 2 * 2**30
"""Nothing is cached on a disk with less than this free, so that the cache never crowds out a run."""
_ENTRY = re.compile(r"[a-z]+/[0-9a-f]{2}/(?:[0-9a-f]{32}\.zst|\.partial-[0-9a-f]{32})")


@dataclass(frozen=True)
class Cache:
    """One zstd-compressed safetensors file for each key. With no folder, it keeps nothing."""

    folder: str | None
    counts_use: bool = True
    """Whether reading an entry keeps it from being pruned."""

    def create(self) -> None:
        """Only an empty folder is marked: listings of images pass over a marked one."""
        if self.folder and not files.names_in(self.folder):
            try:
                files.write_bytes(files.join(self.folder, CACHE_MARKER), b"")
            except OSError as error:
                raise InputError(f"cache_dir {self.folder}: {error.strerror or error}") from error

    def get(self, stage: str, key: str) -> dict[str, np.ndarray] | None:
        """A damaged entry is a miss."""
        if self.folder is None:
            return None
        path = _entry(self.folder, stage, key)
        try:
            packed = pa.CompressedInputStream(pa.BufferReader(files.read_bytes(path)), "zstd").read()
            if files.digest(packed[32:]).encode() != packed[:32]:
                return None
            arrays = safetensors.numpy.load(packed[32:])
        except (InputError, RunError, OSError, safetensors.SafetensorError):
            return None
        if self.counts_use and not files.is_remote(path):
            with contextlib.suppress(OSError):
                os.utime(path)  # Pruning goes by last use.
        return arrays

    def put(self, stage: str, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        if self.folder is None:
            return
        packed = pack_arrays(arrays)
        with contextlib.suppress(OSError, RunError):
            if not files.is_remote(self.folder):
                Path(self.folder).mkdir(parents=True, exist_ok=True)
                if shutil.disk_usage(self.folder).free < SPARE_BYTES:
                    return
            compressed = pa.compress(files.digest(packed).encode() + packed, "zstd", asbytes=True)
            files.write_bytes(_entry(self.folder, stage, key), compressed)

    def prune(self, older_than_days: float | None, max_bytes: float | None) -> tuple[int, int, int]:
        """Delete entries, least recently used first. Returns how many, their bytes, and the bytes left."""
        if self.folder is None:
            raise InputError("cache_dir is null, so there is no cache to prune")
        inside = len(self.folder) + 1
        entries = sorted(found for found in files.walk(self.folder) if _ENTRY.fullmatch(found.path[inside:]))
        if not entries and not files.exists(files.join(self.folder, CACHE_MARKER)):
            raise InputError(f"{self.folder}: not an lsegment cache")
        oldest = -np.inf if older_than_days is None else time.time() - older_than_days * 86400
        left = total = sum(entry.size for entry in entries)
        removed = 0
        for entry in entries:
            if entry.modified >= oldest and (max_bytes is None or left <= max_bytes):
                break
            removed, left = removed + 1, left - entry.size
        files.remove_files(entry.path for entry in entries[:removed])
        return removed, total - left, left


def _entry(folder: str, stage: str, key: str) -> str:
    return files.join(folder, stage, key[:2], f"{key}.zst")
