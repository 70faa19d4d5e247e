"""What a run's folder already holds, what is still to do, and why."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from lsegment.datasets.base import Dataset
from lsegment.datasets.index import Index, Record
from lsegment.pipeline.plan import Plan
from lsegment.pipeline.stage import Item
from lsegment.storage import files
from lsegment.storage.runs import RunFolder
from lsegment.storage.scratch import Scratch

NEW, CHANGED, GONE = "not in the run", "changed since they were segmented", "no longer in the source"
FAILED, LOST = "failed before", "lost their PNG"


def _stamp(record: Record, paths: list[str], stamps: files.Stamps) -> str:
    """Changes with anything in the record but its position, and with any of its files."""
    return files.digest(list(vars(record).values())[1:], [stamps.of(path) for path in paths])


def input_digest(dataset: Dataset, index: Index, limit: int | None) -> str:
    """One mark for all of the input of a training or a sweep."""
    stamps, digest = files.Stamps(), ""
    for record in index.records(limit):
        digest = files.digest(digest, _stamp(record, dataset.input_files(record), stamps))
    return digest


@dataclass
class Backlog:
    index: Index
    limit: int | None
    total: int = 0
    done: Scratch = field(default_factory=Scratch)
    """The PNG of each image whose row stands, by id as text."""
    stamps: Scratch = field(default_factory=Scratch)
    """The input stamp of each image to do, by position."""
    retried: Scratch = field(default_factory=Scratch)
    """The ids, as text, of the images that failed before."""
    reasons: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan, index: Index, limit: int | None, run: RunFolder | None) -> "Backlog":
        """With no `run` to go on from, everything is to do."""
        backlog, stamps = cls(index, limit), files.Stamps()
        columns = ["image_id", "input_stamp", "png", "file_name"]
        rows = Scratch()
        rows.update((str(row.pop("image_id")), [*row.values()]) for row in (run.rows(columns) if run else ()))
        for record in index.records(limit):
            backlog.total += 1
            stamp = _stamp(record, plan.input_files(record), stamps)
            earlier_stamp, png, _ = rows.pop(str(record.image_id), (None, None, None))
            if earlier_stamp is None or run is None:
                reason = NEW
            elif png is None:
                reason = FAILED
                backlog.retried[str(record.image_id)] = True
            elif earlier_stamp != stamp:
                reason = CHANGED
            elif not stamps.has_content(run.file(png)):
                reason = LOST
            else:
                backlog.done[str(record.image_id)] = png
                continue
            backlog.stamps[record.position] = stamp
            backlog._note(reason, record.file_name)
        for *_, file_name in rows.values():
            backlog._note(GONE, file_name)
        return backlog

    def _note(self, reason: str, file_name: str) -> None:
        self.reasons[reason] += 1
        self.examples.setdefault(reason, file_name)

    def __len__(self) -> int:
        return len(self.stamps)

    def items(self) -> Iterator[Item]:
        for record in self.index.records(self.limit):
            if stamp := self.stamps.get(record.position):
                yield Item(record, stamp)

    def explain(self, *reasons: str) -> list[str]:
        return [
            f"{count:,} {'image' if count == 1 else 'images'} {reason} (such as {self.examples[reason]})"
            for reason, count in self.reasons.items()
            if reason in reasons or not reasons
        ]
