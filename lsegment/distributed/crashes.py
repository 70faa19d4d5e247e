"""An image that kills its worker must fail alone, though Ray would retry its batch for ever.

A worker notes in the cluster's key-value store what it is about to try, and strikes that out afterwards.
A note that is still there means a death. Such a batch is taken one image at a time.
Deaths stay on record, since a worker that runs several stages repeats them all when it dies in a later one.
"""

import json
from collections.abc import Callable
from typing import TypeVar

import ray
from ray.experimental import internal_kv

from lsegment.pipeline.stage import Item
from lsegment.storage import files

T = TypeVar("T")
DEATHS = 2
"""An image fails once this many workers have died on it alone. One death may be a lost node."""


def _namespace() -> bytes:
    return f"lsegment-{ray.get_runtime_context().get_job_id()}".encode()


def _begin(key: str, what: str) -> int:
    """Note an attempt. Returns the number of earlier ones that never ended."""
    earlier = internal_kv._internal_kv_get(key, namespace=_namespace())
    deaths = json.loads(earlier)[0] if earlier else 0
    internal_kv._internal_kv_put(key, json.dumps([deaths + 1, what]), namespace=_namespace())
    return deaths


def _end(key: str, deaths: int) -> None:
    if deaths:
        internal_kv._internal_kv_put(key, json.dumps([deaths, None]), namespace=_namespace())
    else:
        internal_kv._internal_kv_del(key, namespace=_namespace())


def surviving_crashes(
    name: str,
    work: Callable[[list[Item]], T],
    give_up: Callable[[list[Item]], T],
    items: list[Item],
    token: str,
) -> list[T]:
    """`work` on the batch, or on each of its images; `give_up` gets an image that kills workers, as failed."""
    batch_key = f"{token}/{name}/{items[0].record.position}/"

    def alone(item: Item) -> T:
        path = item.record.path
        key = batch_key + files.digest(item.record.position, path)
        if _begin(key, f"{name} is on {path}") >= DEATHS:
            _end(key, DEATHS)
            return give_up(
                [item.failed(f"{path}: its {name} worker died {DEATHS} times: a crash, or no memory")]
            )
        done = work([item])
        _end(key, 0)
        return done

    deaths = _begin(batch_key, f"{name} is on the batch that starts with {items[0].record.path}")
    done = [alone(item) for item in items] if deaths else [work(items)]
    _end(batch_key, deaths)
    return done


def in_hand() -> list[str]:
    """What this job's workers have begun and not ended."""
    keys = internal_kv._internal_kv_list("", namespace=_namespace())
    notes = (internal_kv._internal_kv_get(key, namespace=_namespace()) for key in keys)
    return sorted(filter(None, (json.loads(note)[1] for note in notes if note)))
