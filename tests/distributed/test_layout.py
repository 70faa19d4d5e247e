import itertools

import pytest

from lsegment.distributed.resources import Cluster, lay_out
from lsegment.errors import InputError
from lsegment.pipeline.recipe import ResourceSettings


@pytest.mark.parametrize(
    ("cores", "node_cores"), [(1, 1), (2, 2), (3, 3), (64, 64), (64, 2), (60, 6), (56, 7), (18, 3)]
)
@pytest.mark.parametrize("gpus", [0, 1, 8])
def test_both_pools_always_fit_at_once(cores, node_cores, gpus):
    for images, detects, selects, grows in itertools.product((1, 5, 10**6), *[(False, True)] * 3):
        cluster, device = Cluster(cores, gpus, node_cores, grows), "cuda" if gpus else "cpu"
        layout = lay_out(cluster, ResourceSettings(), device, images, detects, selects)
        pools = (layout.detect, layout.select)
        assert min(layout.tasks, layout.batch_size, *(pool.size for pool in pools)) >= 1
        assert sum(pool.size * pool.cpus for pool in pools) <= cores
        assert sum(pool.size * pool.gpus for pool in pools) <= gpus
        assert sum(pool.cpus for pool in pools) <= node_cores
        assert all(pool.cpus <= 1 or pool.cpus == int(pool.cpus) for pool in pools)
        assert [pool.device for pool in pools] == [device if used else "cpu" for used in (detects, selects)]
        if joint := layout.joint:
            assert 1 <= joint.size <= joint.max_size and joint.device == device == "cpu"
            assert joint.size * joint.cpus <= cores and joint.size <= cores // node_cores * (
                node_cores // joint.cpus
            )


@pytest.mark.parametrize(
    ("images", "networks", "settings", "pools"),
    [
        (10**6, (True, True), {}, 2),
        (100, (True, True), {}, 1),
        (10**6, (True, False), {}, 1),
        (10**6, (False, False), {}, 1),
        (100, (True, False), {"select_workers": 2}, 2),
    ],
)
def test_the_stages_share_a_pool_unless_two_pay_or_are_asked_for(images, networks, settings, pools):
    layout = lay_out(Cluster(2, 0, 2, False), ResourceSettings(**settings), "cpu", images, *networks)
    assert [pool.size * pool.threads for pool in layout.pools.values()] == [2] * pools


@pytest.mark.parametrize("cores", [1, 2, 64])
def test_a_long_run_gives_the_detector_every_core(cores):
    layout = lay_out(Cluster(cores, 0, cores, False), ResourceSettings(), "cpu", 10**6, True, True)
    assert layout.detect.size * layout.detect.threads == cores


def test_only_pools_of_no_stated_size_grow():
    layout = lay_out(Cluster(2, 0, 2, True), ResourceSettings(select_workers=1), "cpu", 10**6, True, True)
    assert layout.detect.max_size > layout.detect.size and layout.select.max_size == 1


def test_more_threads_than_a_node_has_cores_are_refused():
    with pytest.raises(InputError, match="a node has only 2 CPUs"):
        lay_out(Cluster(64, 0, 2, True), ResourceSettings(threads=4), "cpu", 100, True, True)
