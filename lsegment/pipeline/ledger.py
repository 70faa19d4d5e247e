"""The driver's record of finished images: commits them in parts, and stops a run that is failing."""

import math
import time
from collections import deque
from collections.abc import Container

import pyarrow as pa

from lsegment.errors import RunError
from lsegment.pipeline.write import Rows
from lsegment.storage.claim import Claim
from lsegment.storage.runs import RunFolder

PART_IMAGES = 2000
RECENT = 64


def allowed_failures(images: int, max_failed: float) -> int:
    return min(max(math.floor(max_failed * images + 1e-9), 1), images - 1)


class Ledger:
    def __init__(self, claim: Claim, allowed: int, commit_seconds: float, retried: Container[str]) -> None:
        self.retried = retried
        self.claim, self.allowed, self.commit_seconds = claim, allowed, commit_seconds
        self.run = RunFolder(claim.folder)
        self.part = self.run.next_part()
        self.pending: list[Rows] = []
        self.pending_images = 0
        self.committed_at = time.monotonic()
        self.failed = 0
        self.recent: deque[str | None] = deque(maxlen=RECENT)

    def add(self, rows: Rows) -> None:
        self.pending.append(rows)
        self.pending_images += len(rows.images)
        overdue = time.monotonic() - self.committed_at >= self.commit_seconds
        if overdue or self.pending_images >= PART_IMAGES:
            self.commit()
        errors = rows.images["error"].to_pylist()
        self.failed += len(errors) - errors.count(None)
        # That images fail again says nothing about tonight: a rerun may be made of little else.
        ids = rows.images["image_id"].to_pylist()
        self.recent.extend(error for i, error in zip(ids, errors, strict=True) if str(i) not in self.retried)

    def require_health(self) -> None:
        """A run that is past its allowance, and in which nearly everything now fails, will not recover."""
        causes = [error for error in self.recent if error]
        if self.failed > self.allowed and len(causes) >= 0.9 * RECENT:
            raise RunError(
                f"stopped early: {len(causes)} of the last {len(self.recent)} images failed. {causes[-1]}"
            )

    def commit(self) -> None:
        if self.pending:
            self.claim.check()
            candidates = [rows.candidates for rows in self.pending if rows.candidates]
            images = pa.concat_tables(rows.images for rows in self.pending)
            self.run.commit(self.part, images, pa.concat_tables(candidates) if candidates else None)
            self.part, self.pending, self.pending_images = self.part + 1, [], 0
        self.committed_at = time.monotonic()
