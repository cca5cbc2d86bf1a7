import math

import numpy as np
import pytest

from traffic.cluster import Cluster
from traffic.collectives import Collective, Pieces, lower
from traffic.errors import InputError
from traffic.groups import Groups
from traffic.matrix import TrafficMatrix
from traffic.placement import allocate, bytes_between, on_torus, over_pods


def demands(sizes, *weights, op="all_reduce"):
    return [(Collective(op, Groups(sizes, (axis,)), weight), 1) for axis, weight in enumerate(weights)]


def hops(src, dst, shape):
    apart = np.abs(np.array(np.unravel_index(src, shape)) - np.unravel_index(dst, shape))
    return sum(np.minimum(along, side - along) for along, side in zip(apart, shape, strict=True))


@pytest.mark.parametrize(
    ("sizes", "shape"), [((16, 32), (32, 16)), ((8, 64), (8, 8, 8)), ((16, 8), (4, 4, 8))]
)
def test_rings_follow_torus_links(sizes, shape):
    job = demands(sizes, 3, 2)
    gpu_of_rank = on_torus(job, shape)
    assert sorted(gpu_of_rank) == list(range(math.prod(shape)))
    for collective, _ in job:
        pieces = Pieces(collective.groups.gpus(len(gpu_of_rank), gpu_of_rank), 1, 1)
        for part in lower(collective, pieces, shape).all_parts:
            assert (hops(part.src, part.dst, shape) == 1).all()


@pytest.mark.parametrize("heavy", [0, 1])
def test_the_heaviest_axis_gets_neighbours(heavy):
    job = demands((4, 4), *((100, 1) if heavy == 0 else (1, 100)))
    members = job[heavy][0].groups.gpus(16, on_torus(job, (16,)))
    assert (hops(members[:, :-1], members[:, 1:], (16,)) == 1).all()


@pytest.mark.parametrize(("ranks", "shape"), [(15, (4, 4)), (64, (4, 4, 4)), (12, (4, 4, 8))])
def test_successive_ranks_are_neighbours(ranks, shape):
    gpus = on_torus(demands((ranks,), 1, op="send_forward"), shape)
    assert len(set(gpus)) == ranks
    assert (hops(gpus[:-1], gpus[1:], shape) == 1).all()


def test_dense_and_expert_grids_share_a_placement():
    job = [*demands((4, 16), 5, 1), *demands((16, 4), 9, 1), *demands((2, 32), 1)]
    assert sorted(on_torus(job, (4, 4, 4))) == list(range(64))
    with pytest.raises(InputError, match="64 ranks"):
        on_torus(job, (4, 4))


def test_the_lightest_axis_crosses_pods():
    cluster, sizes = Cluster(gpus=256, hb_size=8, host_size=8, rails=8), (8, 8, 4)

    def job(dp_bytes, pp_bytes):
        pipeline = Collective("send_forward", Groups(sizes, (2,)), pp_bytes)
        return [*demands(sizes, 1e3, dp_bytes), (pipeline, 1)]

    assert over_pods(job(100, 1), cluster, 64) is None
    gpu_of_rank = over_pods(job(1, 100), cluster, 64)
    assert (gpu_of_rank % 8 == np.arange(256) % 8).all()
    pods = Groups(sizes, (2,)).gpus(256, gpu_of_rank) // 64
    assert (pods == pods[:, :1]).all()


def test_bytes_between_counts_blocks_as_their_pairs():
    matrix, label = TrafficMatrix.all_to_all(12, 2), np.arange(12) // 5
    assert (
        bytes_between(matrix.parts, label)
        == bytes_between([matrix.pairs()], label)
        == 2 * (144 - 25 - 25 - 4)
    )


def test_allocation():
    cluster = Cluster(gpus=144, hb_size=72, host_size=4, rails=4)
    assert [gpus[0] for gpus in allocate([64, 64], cluster)] == [0, 72]
    assert [gpus[0] for gpus in allocate([62, 64, 16], cluster)] == [0, 64, 128]
    assert [gpus[0] for gpus in allocate([71, 73], cluster)] == [0, 71]
    scattered = allocate([48, 48, 48], cluster, fragmented=True, seed=3)
    assert sorted(np.concatenate(scattered)) == list(range(144))
    assert all((gpus % 4 == np.arange(48) % 4).all() and np.ptp(gpus) > 47 for gpus in scattered)
    np.testing.assert_array_equal(scattered, allocate([48, 48, 48], cluster, fragmented=True, seed=3))
    with pytest.raises(InputError, match=r"100 \+ 100"):
        allocate([100, 100], cluster)
