"""The check of tonight's run against an earlier one, before anybody is pointed at it."""

import math
from typing import Any

from pydantic import NonNegativeFloat

from lsegment.errors import InputError, RunError
from lsegment.settings import Settings, Share
from lsegment.storage import files
from lsegment.storage.latest import move_pointer, pointers_to, read_pointer, require_placeable, run_or_pointer
from lsegment.storage.runs import RunFolder

COVERAGE = 0.95
"""PQ stands in for the counts of segments where it covers this share of the images of both runs."""
NOISE = 4
"""A change in a count is passed over while it is within this many standard deviations of chance."""


class GateSettings(Settings):
    against: str | None = None
    """An earlier run, or a pointer to one. By default, the run that `latest` names."""
    latest: str | None = None
    """A pointer file. It is moved to this run once the run is complete and has passed."""
    max_pq_fall: NonNegativeFloat = 1.0
    """In points, of All and of Things."""
    max_image_change: NonNegativeFloat = 0.2
    """Relative change in the number of images. The next two apply only where PQ cannot be compared."""
    max_empty_rise: Share = 0.05
    """Rise in the share of images with no candidate, or with no thing in the result."""
    max_class_change: NonNegativeFloat = 0.5
    """Relative change in any class's segments per image."""


def baseline_of(settings: GateSettings, output: RunFolder) -> tuple[str, dict[str, Any]] | None:
    """The path and manifest of the run to check against, if there is one."""
    latest = files.absolute(settings.latest) if settings.latest else None
    if latest:
        require_placeable(latest, output)
    published = read_pointer(latest) if latest else None
    if settings.against and files.absolute(settings.against) != latest:
        baseline = run_or_pointer(settings.against)
        if baseline == output and files.is_folder(files.absolute(settings.against)):
            raise InputError("gate.against names this very run; name an earlier one")
    elif published:
        baseline = RunFolder(published)
    else:
        return None
    return None if baseline == output else (baseline.path, baseline.complete_manifest())


def pass_gate(run: RunFolder, settings: GateSettings) -> list[str]:
    """Check a complete run, and move `latest` to it, or raise `RunError`. Returns what was done, in lines."""
    manifest, lines = run.complete_manifest(), []
    latest = files.absolute(settings.latest) if settings.latest else None
    published = read_pointer(latest) if latest else None
    if published not in (None, run.path) and latest in pointers_to(run):
        return [f"{latest} has moved on from this run to {published}, and stays there."]
    if baseline := baseline_of(settings, run):
        if found := objections(manifest, baseline[1], settings):
            raise RunError(f"the gate against {baseline[0]} failed: {'; '.join(found[:8])}")
        lines.append(f"Passed the gate against {baseline[0]}.")
    if not latest:
        return lines
    if published and (other := RunFolder(published).manifest()) and other["started"] > manifest["started"]:
        return [*lines, f"{latest} names a run that started later, {published}, and stays there."]
    move_pointer(latest, run)
    return [*lines, f"{latest} names this run."]


def objections(run: dict[str, Any], baseline: dict[str, Any], settings: GateSettings) -> list[str]:
    """Why the run should not be trusted, from the two manifests. Empty if it passes."""
    found, now, then = [], run["counts"], baseline["counts"]
    if abs(now["images"] - then["images"]) > settings.max_image_change * then["images"]:
        found.append(f"the number of images went from {then['images']:,} to {now['images']:,}")
    if baseline["pq"] and run["pq"]:
        for group in ("All", "Things"):
            before, after = (100 * (manifest["pq"][group]["pq"] or 0) for manifest in (baseline, run))
            if before - after > settings.max_pq_fall:
                found.append(f"{group} PQ fell from {before:.2f} to {after:.2f}")
        if all(counts["scored"] >= COVERAGE * counts["images"] for counts in (then, now)):
            return found
    return found + _count_objections(now, then, settings)


def _count_objections(now: dict[str, Any], then: dict[str, Any], settings: GateSettings) -> list[str]:
    found = []
    done_now, done_then = max(now["ok"], 1), max(then["ok"], 1)
    for key, lacking in (("without_candidates", "candidate"), ("without_things", "thing")):
        before, after = then[key] / done_then, now[key] / done_now
        if after - before > settings.max_empty_rise:
            found.append(f"images with no {lacking} rose from {before:.1%} to {after:.1%}")
    for name in sorted(now["segments"].keys() | then["segments"].keys()):
        expected, seen = then["segments"].get(name, 0) * done_now / done_then, now["segments"].get(name, 0)
        chance = NOISE * math.sqrt(seen + expected * done_now / done_then)
        if abs(seen - expected) > max(settings.max_class_change * expected, chance):
            found.append(f"{name} has {seen:,} segments where about {expected:,.0f} were expected")
    return found
