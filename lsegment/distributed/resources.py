"""How many actors each pool gets, with how many threads and what share of the CPUs and GPUs.

Each pool could be the busy one, so each may have a worker for every *slot*: a group of cores, or a GPU.
A slot's two workers together reserve no more than the slot. Reading and writing reserve no CPU at all
and are bounded in number instead, so the pools can never starve them.

On CPUs, one pool serves both stages where a second would cost more than it brings: when a stage runs no
network, or when the run is so short that starting workers is much of it.
"""

import math
import time
from dataclasses import dataclass

import ray
from ray.autoscaler.sdk import request_resources
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lsegment.devices import DeviceChoice
from lsegment.distributed.autoscaler import possible_resources
from lsegment.distributed.session import joins_a_cluster
from lsegment.errors import InputError, RunError, describe
from lsegment.pipeline.recipe import ResourceSettings
from lsegment.storage import files
from lsegment.storage.claim import Claim
from lsegment.watcher import Watcher

MOST_WORKERS = 512
SHORT_RUN_BATCHES = 32
"""For each slot."""


@dataclass(frozen=True)
class Cluster:
    cpus: float
    """Free now, as are `gpus`."""
    gpus: float
    node_cpus: float
    """Of the smallest node that would do the work."""
    can_grow: bool

    @classmethod
    def now(cls, device: str) -> "Cluster":
        free = ray.available_resources()
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        working = [node.get("CPU", 0) for node in nodes if node.get("GPU" if device == "cuda" else "CPU")]
        return cls(free.get("CPU", 0), free.get("GPU", 0), min(working, default=1), joins_a_cluster())


@dataclass(frozen=True)
class Pool:
    size: int
    max_size: int
    cpus: float
    gpus: float
    threads: int

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"


@dataclass(frozen=True)
class Layout:
    batch_size: int
    detect: Pool
    select: Pool
    tasks: int
    """The most writing tasks at a time."""
    joint: Pool | None
    """One pool for both stages, to take in place of the two."""

    @property
    def pools(self) -> dict[str, Pool]:
        if self.joint:
            return {"detect and select": self.joint}
        return {"detect": self.detect, "select": self.select}

    def __str__(self) -> str:
        return "; ".join(
            f"{name}: {pool.size} x {pool.threads} thread{'s' * (pool.threads > 1)} on {pool.device}"
            for name, pool in self.pools.items()
        )


def lay_out(
    cluster: Cluster,
    settings: ResourceSettings,
    device: str,
    images: int,
    detect_networks: bool,
    select_networks: bool,
) -> Layout:
    cores, busy = max(int(cluster.cpus), 1), detect_networks or select_networks
    usual_batch = (8 if device == "cuda" else 2) if detect_networks else 8 if select_networks else 64
    batch_size = settings.batch_size or max(min(usual_batch, math.ceil(images / cores)), 1)
    batches = math.ceil(images / batch_size)
    if device == "cuda":
        slots = max(int(cluster.gpus), 1)
        threads = settings.threads or _power_of_two(min(cores / slots, cluster.node_cpus, 4))
    else:
        # One thread a worker is the most efficient, until there are more copies of the models than is
        # reasonable, or fewer batches than cores.
        threads = settings.threads or _power_of_two(
            min(max(cores / 8, cores / batches), cluster.node_cpus, 4)
        )
        slots = max(cores // threads, 1)
    if threads > cluster.node_cpus and settings.threads:
        raise InputError(f"resources.threads is {threads}, but a node has only {cluster.node_cpus:g} CPUs")
    larger = {1: 0.75, 2: 1}.get(threads, threads * 3 // 4)  # Above 1, Ray takes whole numbers only.
    shares = (
        (larger, threads - larger) if detect_networks or not select_networks else (threads - larger, larger)
    )

    def pool(asked: int | None, networks: bool, cpus: float, usual: int | None = None) -> Pool:
        size = asked or min(usual or (slots if networks else math.ceil(cores / 4 / threads)), batches)
        grows = cluster.can_grow and not asked
        gpus = 0.5 if networks and device == "cuda" else 0
        if slots > cores:  # More GPUs than cores.
            cpus = math.floor(100 * min(cpus, 1) * cores / slots / threads) / 100
        return Pool(
            size,
            max(min(batches, MOST_WORKERS), size) if grows else size,
            cpus,
            gpus,
            threads if networks else 1,
        )

    detect = pool(settings.detect_workers, detect_networks, shares[0])
    select = pool(settings.select_workers, select_networks, shares[1])
    tasks = math.ceil(cores / 4) if busy else cores
    tasks = min(max(tasks, 16) if cluster.can_grow and cores > 8 else tasks, batches)
    both_pay = detect_networks and select_networks and batches > SHORT_RUN_BATCHES * slots
    joint = None
    if not (both_pay or device == "cuda" or settings.detect_workers or settings.select_workers):
        fitting = larger if cluster.node_cpus % threads else threads  # Else some would find no node.
        joint = pool(None, True, fitting) if busy else pool(None, False, 1, usual=cores)
    return Layout(batch_size, detect, select, tasks, joint)


def _power_of_two(at_most: float) -> int:
    return 1 << max(int(at_most), 1).bit_length() - 1


def _ceiling() -> dict[str, float]:
    """The most that the cluster has, or that its autoscaler could bring up."""
    now, possible = ray.cluster_resources(), possible_resources() if joins_a_cluster() else {}
    return {name: max(now.get(name, 0), possible.get(name, 0)) for name in ("CPU", "GPU")}


def require_possible(cpus: float, gpus: float, what: str) -> None:
    ceiling = _ceiling()
    for name, needed in (("CPU", cpus), ("GPU", gpus)):
        if needed > ceiling[name]:
            raise InputError(
                f"{what} would need {needed:g} {name}s, but Ray can have at most {ceiling[name]:g}"
            )


def settle_device(choice: DeviceChoice, wait_seconds: float, watcher: Watcher) -> str:
    """`cuda` or `cpu`. GPU workers that are scaled to zero count as GPUs: they are asked for and awaited."""
    if choice == "cpu" or (choice == "auto" and not _ceiling()["GPU"]):
        return "cpu"
    if ray.cluster_resources().get("GPU"):
        return "cuda"
    if not joins_a_cluster():
        raise InputError("device is cuda, but this machine has no GPU that Ray can see")
    watcher.say(f"Waiting up to {wait_seconds:g} s for a GPU worker.")
    request_resources(bundles=[{"GPU": 1}])
    try:
        deadline = time.monotonic() + wait_seconds
        while not ray.cluster_resources().get("GPU"):
            if time.monotonic() > deadline:
                raise RunError(
                    f"no GPU worker joined in {wait_seconds:g} s; `ray status` shows what the autoscaler tried"
                )
            time.sleep(0.5)
    finally:
        request_resources(bundles=[])  # A standing request would keep the worker up, and paid for, for ever.
    return "cuda"


def require_shared(claim: Claim) -> None:
    """Every node must see the output that the driver sees. One that joins later checks before it writes."""
    if not joins_a_cluster():
        return
    sees = ray.remote(num_cpus=0)(Claim.is_held)
    here = ray.get_runtime_context().get_node_id()
    probes = {
        node["NodeManagerHostname"] + " " + node["NodeID"][:8]: sees.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        ).remote(claim)
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] != here
    }
    for name, probe in probes.items():
        try:
            problem = None if ray.get(probe) else "does not see it"
        except ray.exceptions.RayTaskError as error:
            problem = f"cannot read it ({describe(error.cause)})"
        if problem:
            advice = (
                "give every node the same AWS settings"
                if files.is_remote(claim.folder)
                else "use a disk that the nodes share, or an s3:// URL"
            )
            raise InputError(f"{claim.folder}: node {name} {problem}; {advice}")
