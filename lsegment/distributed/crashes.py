"""An image that kills its worker must fail alone, though Ray would retry its batch for ever.

A worker notes in the cluster's key-value store what it is about to try, and strikes that out afterwards.
A note that is still there means a death. Such a batch is taken one image at a time.
"""

from ray.experimental import internal_kv

from lsegment.pipeline.stage import Item, Stage

DEATHS = 2
"""An image fails once this many workers have died on it alone. One death may be a lost node."""
_NAMESPACE = b"lsegment"


def _begin(key: str) -> int:
    """Note an attempt. Returns the number of earlier ones that never ended."""
    deaths = int(internal_kv._internal_kv_get(key, namespace=_NAMESPACE) or 0)
    internal_kv._internal_kv_put(key, str(deaths + 1), namespace=_NAMESPACE)
    return deaths


def surviving_crashes(stage: Stage, items: list[Item], token: str) -> list[Item]:
    batch_key = f"{token}/{stage.name}/{items[0].record.position}/"
    deaths = _begin(batch_key)
    done = [_alone(stage, item, batch_key) for item in items] if deaths else stage(items)
    internal_kv._internal_kv_del(batch_key, del_by_prefix=bool(deaths), namespace=_NAMESPACE)
    return done


def _alone(stage: Stage, item: Item, batch_key: str) -> Item:
    key = f"{batch_key}{item.record.position}"
    if _begin(key) >= DEATHS:
        return item.failed(
            f"{item.record.path}: its {stage.name} worker died {DEATHS} times: a crash, or no memory"
        )
    [done] = stage([item])
    internal_kv._internal_kv_del(key, namespace=_NAMESPACE)
    return done
