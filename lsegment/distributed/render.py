"""The graph of `render`: one task for each batch of scenes."""

from collections.abc import Iterator

import ray

from lsegment.distributed.resources import require_shared
from lsegment.distributed.session import ray_session
from lsegment.pipeline.render import Batch
from lsegment.storage.claim import Claim

IN_FLIGHT = 2000


def on_ray(batches: list[Batch], claim: Claim) -> Iterator[int]:
    with ray_session():
        require_shared(claim)
        draw, running = ray.remote(Batch.draw), list[ray.ObjectRef]()
        while batches or running:
            room = IN_FLIGHT - len(running)
            running += [draw.remote(batch, claim) for batch in batches[:room]]
            batches = batches[room:]
            [done], running = ray.wait(running)
            yield ray.get(done)
