"""One `segment` call: what it may do to its folder, and the order in which it does it."""

import importlib.metadata
import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from lsegment import __version__
from lsegment.errors import InputError, RunError
from lsegment.pipeline import backlog as reasons
from lsegment.pipeline.backlog import Backlog
from lsegment.pipeline.detect import Detect
from lsegment.pipeline.finish import finish
from lsegment.pipeline.gate import baseline_of, pass_gate
from lsegment.pipeline.ledger import Ledger, allowed_failures
from lsegment.pipeline.plan import make_plan, open_source
from lsegment.pipeline.recipe import Recipe
from lsegment.pipeline.select import Select
from lsegment.pipeline.stage import Item
from lsegment.pipeline.write import Rows, Write
from lsegment.storage import files
from lsegment.storage.claim import Claim, claimed, refuse_if_claimed
from lsegment.storage.latest import pointers_to, read_pointer
from lsegment.storage.runs import PUBLISHED, WORK, RunFolder, require_lasting
from lsegment.storage.schemas import candidates_schema
from lsegment.watcher import Watcher

Runner = Callable[[Iterable[Item]], Iterable[Rows]]
Engine = Callable[["SegmentJob", Claim, Watcher], AbstractContextManager[Runner]]
"""Gets ready to run the stages, or refuses, before anything in the folder is changed."""


@contextmanager
def in_process(job: "SegmentJob", claim: Claim, watcher: Watcher) -> Iterator[Runner]:
    """The engine without Ray: one image at a time, on the CPU."""
    write = Write(job.plan, claim)
    yield lambda items: (write(job.select(job.detect([item]))) for item in items)


class SegmentJob:
    """Building one checks the call, and changes nothing."""

    def __init__(
        self, source: str, output: str, recipe: Recipe, limit: int | None = None, overwrite: bool = False
    ) -> None:
        self.folder, self.limit = RunFolder(files.absolute(output)), limit
        self.working_folder = files.absolute(".")  # Ray may replace a job's while it runs.
        require_lasting(self.folder.path)
        self.earlier = self.folder.manifest()
        refuse_if_claimed(self.folder.path)
        baseline_of(recipe.gate, self.folder)
        dataset, self.index = open_source(source, recipe, skip=[output])
        self.plan = plan = make_plan(dataset, self.index, recipe)
        self._refuse_input_inside_output()
        self.selector = plan.selector()
        self.detect = Detect(plan, keep_data=self.selector.runs_networks)
        self.select = Select(plan, self.selector)
        self.notes = [*plan.notes, *self.selector.notes(plan.detector_name)]
        self.models = {
            "detector": plan.detector and plan.detector.fingerprint,
            "occlusion": plan.occlusion.fingerprint,
            "selector": self.selector.fingerprint,
            "stuff": plan.stuff and plan.stuff.fingerprint,
        }
        self.call = self._describe_call()
        earlier_call = self.earlier and self.earlier["call"]
        self.differences = _differences(earlier_call, self.call) if earlier_call else []
        self.resumes = bool(earlier_call) and not self.differences
        has_rows = self.resumes and bool(not self.was_complete or self.folder.parts("candidates"))
        self.backlog = Backlog.of(plan, self.index, limit, self.folder if has_rows else None)
        self._refuse_change(overwrite)

    def _describe_call(self) -> dict[str, Any]:
        """All that decides the results, apart from each image's own input."""
        plan, recipe = self.plan, self.plan.recipe
        selector = recipe.selector.model_dump(mode="json", exclude={"model"})
        return {
            "source": plan.dataset.path,
            "limit": self.limit,
            "seed": recipe.seed,
            "categories": files.digest(plan.categories.to_coco(), plan.string_ids),
            "baseline": plan.baseline and recipe.baseline.model_dump(mode="json"),
            "stuff": plan.stuff and recipe.stuff.model_dump(mode="json"),
            **{f"selector.{key}": value for key, value in selector.items()},
            **{f"the {stage}'s model": fingerprint for stage, fingerprint in self.models.items()},
        }

    def _refuse_input_inside_output(self) -> None:
        plan = self.plan
        images = plan.recipe.dataset.images and files.absolute(plan.recipe.dataset.images)
        labels = plan.stuff and plan.stuff.labels
        for path in (plan.dataset.path, images, plan.detections, labels, plan.cache.folder):
            if path and files.is_within(path, self.folder.path):
                raise InputError(f"{path} is inside the output {self.folder.path}; choose another output")

    def _refuse_change(self, overwrite: bool) -> None:
        changes = [f"{key} differs" for key in self.differences]
        if self.was_complete:
            changes = changes or self.backlog.explain(reasons.NEW, reasons.CHANGED, reasons.GONE)
        if changes and self.is_published:
            raise InputError(
                f"{self.folder.path}: `latest` points at this run, so it stays as it is; use a new folder"
            )
        if changes and not overwrite:
            raise InputError(
                f"{self.folder.path}: holds another run: {'; '.join(changes[:3])}. Use a new folder, or --overwrite"
            )
        if self.backlog.reasons and self.is_published:
            self.notes.append("`latest` points at this run, so its failed images are not tried again.")

    @property
    def was_complete(self) -> bool:
        return self.earlier is not None and self.earlier["status"] == "complete"

    @property
    def is_published(self) -> bool:
        if not self.was_complete:
            return False
        assert self.earlier
        pointers = {self.plan.recipe.gate.latest, self.earlier["latest"], *pointers_to(self.folder)}
        named = (read_pointer(files.absolute(pointer)) for pointer in pointers if pointer)
        return files.real(self.folder.path) in map(files.real, filter(None, named))

    @property
    def is_done(self) -> bool:
        whole = all(files.exists(self.folder.file(name)) for name in ("panoptic.json", "pq.parquet"))
        return (
            self.was_complete and whole and self.resumes and (not self.backlog.reasons or self.is_published)
        )

    def run(self, engine: Engine = in_process, watcher: Watcher | None = None) -> dict[str, Any]:
        """Returns the complete run's manifest."""
        if self.is_done:
            return self.folder.complete_manifest()
        watcher = watcher or Watcher()
        self.plan.cache.create()
        with claimed(self.folder.path, self.plan.recipe.resources.lease_seconds) as claim:
            if self.folder.manifest() != self.earlier:
                raise InputError(f"{self.folder.path}: another run changed it just now; try again")
            with (engine if len(self.backlog) else in_process)(self, claim, watcher) as runner:
                manifest = self._begin()
                self._work(runner, claim, watcher)
            claim.check()
            files.remove(self.folder.file(WORK))
            if not self.folder.parts("candidates"):
                self.folder.commit(0, None, candidates_schema(self.plan.string_ids).empty_table())
            fitted = self.plan.fitted_images(self.selector)
            totals = finish(self.folder, self.index, self.limit, self.plan.categories, fitted)
            claim.check()
            self.folder.write_manifest(manifest | totals | {"status": "complete", "finished": _now()})
        return self.folder.complete_manifest()

    def judge(self) -> list[str]:
        """Hold the complete run to `max_failed` and the gate, and move `latest`, or raise `RunError`."""
        recipe, counts = self.plan.recipe, self.folder.complete_manifest()["counts"]
        if counts["failed"] > (allowed := allowed_failures(counts["images"], recipe.max_failed)):
            raise RunError(f"{counts['failed']:,} images failed, and max_failed allows {allowed:,}")
        return pass_gate(self.folder, recipe.gate)

    def _begin(self) -> dict[str, Any]:
        recipe = self.plan.recipe
        packages = ("ray", "torch", "torchvision", "transformers", "numpy", "pyarrow")
        manifest = {
            "status": "running",
            "started": self.earlier["started"] if self.earlier and self.resumes else _now(),
            "attempt": self.earlier.get("attempt", 1) + 1 if self.earlier else 1,
            "source": self.plan.dataset.path,
            "working_folder": self.working_folder,
            "detector": self.plan.detector_name,
            "detector_categories": self.plan.detector and self.plan.detector.categories.to_coco(),
            "recipe": recipe.model_dump(mode="json"),
            "call": self.call,
            "models": self.models,
            "versions": {"lsegment": __version__, "python": platform.python_version()}
            | {package: importlib.metadata.version(package) for package in packages},
            "categories": self.plan.categories.to_coco(),
            "latest": recipe.gate.latest and files.absolute(recipe.gate.latest),
            "notes": self.notes,
        }
        if not self.resumes:
            # With a null call, whatever comes after a kill here clears the folder too.
            self.folder.write_manifest(manifest | {"call": None})
            self.folder.clear()
        self.folder.write_manifest(manifest)
        if self.resumes:
            if self.backlog.explain(reasons.NEW, reasons.CHANGED, reasons.GONE):
                files.remove(self.folder.file(PUBLISHED))  # It becomes a run that no gate has passed.
            self.folder.keep_only(self.backlog.done)
        return manifest

    def _work(self, runner: Runner, claim: Claim, watcher: Watcher) -> None:
        recipe, total = self.plan.recipe, self.backlog.total
        allowed = allowed_failures(total, recipe.max_failed)
        ledger = Ledger(claim, allowed, recipe.resources.commit_seconds, self.backlog.retried)
        done = len(self.backlog.done)
        watcher.progress("segmenting", done, total)
        try:
            for rows in runner(self.backlog.items()):
                ledger.add(rows)
                done += len(rows.images)
                watcher.progress("segmenting", done, total)
                if done < total:
                    ledger.require_health()
        except BaseException:
            with suppress(Exception):  # The first failure is the one to report.
                ledger.commit()
            raise
        ledger.commit()


def _differences(earlier: dict[str, Any], call: dict[str, Any]) -> list[str]:
    if earlier["selector.name"] != call["selector.name"]:
        return ["the selector"]
    return [key for key in call if earlier.get(key, ...) != call[key]]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
