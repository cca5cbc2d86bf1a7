import numpy as np
import pytest

from traffic.collectives import Collective, Pieces, TokenRouting, lower
from traffic.errors import InputError
from traffic.groups import Groups
from traffic.matrix import TrafficMatrix
from traffic.parts import Block


def lowered(collective, hb_size=8, host_size=None):
    pieces = Pieces(collective.groups.ranks(), hb_size, host_size or hb_size)
    return TrafficMatrix(collective.groups.world, lower(collective, pieces).all_parts) * collective.bytes


def everyone(gpus):
    return Groups((gpus,), (0,))


def test_groups_are_megatrons():
    assert Groups((2, 2, 4), (2,)).ranks().tolist() == [
        [0, 4, 8, 12],
        [1, 5, 9, 13],
        [2, 6, 10, 14],
        [3, 7, 11, 15],
    ]
    assert Groups((2, 2, 2, 2), (1, 2)).ranks().tolist()[2] == [8, 10, 12, 14]
    assert Groups((2, 3, 4), (1,), ((2, (1,)),)).ranks().tolist() == [[6, 8, 10], [7, 9, 11]]
    first_and_last = Groups((2, 4), (1,), ((1, (0, 3)),))
    assert (first_and_last.size, first_and_last.ranks().tolist()) == (2, [[0, 6], [1, 7]])


def test_simplifying_keeps_the_groups():
    rng = np.random.default_rng(0)
    for _ in range(300):
        sizes = tuple(rng.integers(1, 4, 5).tolist())
        axes = tuple(rng.permutation(5)[: rng.integers(0, 4)].tolist())
        where = tuple((axis, (sizes[axis] - 1,)) for axis in range(5) if rng.random() < 0.2)
        groups = Groups(sizes, axes, where)
        np.testing.assert_array_equal(groups.simplified().ranks(), groups.ranks())
    assert Groups((8, 1, 16, 4), (0,)).simplified() == Groups((8, 32, 2), (0,)).simplified()


@pytest.mark.parametrize(
    "build",
    [
        lambda: Groups((0, 2), (0,)),
        lambda: Groups((2, 2), (0, 0)),
        lambda: Groups((2, 2), (0,), ((1, (2,)),)),
        lambda: Groups((2048, 1024), (0,)),
        lambda: everyone(16).gpus(8),
        lambda: Collective("allreduce", everyone(2), 1),
        lambda: Collective("all_reduce", everyone(2), float("nan")),
        lambda: Collective("all_reduce", everyone(2), 1, algorithm="rign"),
        lambda: Collective("dispatch", everyone(2), 1),
        lambda: Collective("transfer", everyone(2), 1, sends=((0, 2, 1.0),)),
        lambda: TokenRouting(8, 3, groups=4, top_groups=1),
        lambda: TokenRouting(8, 2, skew=0.5),
    ],
)
def test_bad_input(build):
    with pytest.raises(InputError):
        build()


def test_point_to_point():
    def sent(op, **more):
        found = lowered(Collective(op, everyone(3), 5, **more)).pairs()
        return list(zip(found.src.tolist(), found.dst.tolist(), found.bytes.tolist(), strict=True))

    assert sent("shift") == [(0, 1, 5), (1, 2, 5), (2, 0, 5)]
    assert sent("send_forward") == [(0, 1, 5), (1, 2, 5)]
    assert sent("send_backward") == [(1, 0, 5), (2, 1, 5)]
    assert sent("transfer", sends=((2, 0, 0.5), (1, 1, 1))) == [(2, 0, 2.5)]


def test_all_to_all_stays_one_block():
    (block,) = lowered(Collective("all_to_all", everyone(131_072), 131_072 * 3)).parts
    assert isinstance(block, Block)
    assert block.bytes.tolist() == [3]


@pytest.mark.parametrize("algorithm", ["hierarchical", "ring", "tree"])
@pytest.mark.parametrize(("sizes", "hb_size", "host_size"), [((8, 128, 4), 72, 4), ((2, 30, 3), 8, 8)])
def test_groups_that_straddle_domains_stay_on_rails(algorithm, sizes, hb_size, host_size):
    sent = lowered(
        Collective("all_reduce", Groups(sizes, (1,)), 1, algorithm=algorithm), hb_size, host_size
    ).pairs()
    remote = sent.src // hb_size != sent.dst // hb_size
    assert remote.any()
    assert (sent.src[remote] % hb_size == sent.dst[remote] % hb_size).all()


@pytest.mark.parametrize("algorithm", ["hierarchical", "ring", "tree", "halving-doubling"])
def test_groups_lower_together_as_they_do_apart(algorithm):
    members = Groups((2, 15, 4), (1,)).ranks()
    collective = Collective("all_reduce", everyone(15), 1, algorithm=algorithm)

    def dense(rows):
        return TrafficMatrix(120, lower(collective, Pieces(rows, 8, 4)).all_parts).to_numpy()

    np.testing.assert_allclose(dense(members), sum(dense(row[None, :]) for row in members))


def test_even_dispatch_of_top_2_over_8_gpus():
    routing = TokenRouting(8, 2)
    sent = lowered(Collective("dispatch", Groups((8, 2), (0,)), 1024 * 1024 * 2, routing=routing)).to_numpy()
    np.testing.assert_array_equal(sent, 524_288 * (np.kron(np.eye(2), np.ones((8, 8))) - np.eye(16)))


def test_deepseeks_copies_a_token():
    assert 8 * TokenRouting(256, 8).reach(1 / 8) == pytest.approx(5.29, abs=0.005)
    assert 8 * TokenRouting(256, 8, 8, 4).reach(1 / 8) == pytest.approx(3.63, abs=0.005)


@pytest.mark.parametrize(("gpus", "groups", "top_groups"), [(32, 1, 1), (32, 4, 2), (32, 8, 3), (16, 2, 1)])
def test_deduplicated_dispatch_matches_sampled_tokens(gpus, groups, top_groups):
    rng = np.random.default_rng(1)
    experts, top_k, tokens = 64, 6, 2000
    sampled = np.zeros((gpus, gpus))
    for src in range(gpus):
        allowed = np.argsort(rng.random((tokens, groups))).argsort() < top_groups
        scores = rng.random((tokens, experts)) + np.repeat(allowed, experts // groups, axis=1)
        needs = np.zeros((tokens, gpus), dtype=bool)
        np.put_along_axis(needs, np.argsort(-scores)[:, :top_k] * gpus // experts, True, axis=1)
        for first in range(0, gpus, 8):
            sampled[src, first + src % 8] += needs[:, first : first + 8].any(axis=1).mean() * (
                first != src // 8 * 8
            )
            sampled[first + src % 8, first : first + 8] += needs[:, first : first + 8].mean(axis=0)
    np.fill_diagonal(sampled, 0)
    routing = TokenRouting(experts, top_k, groups, top_groups, deduplicate=True)
    dispatch = lowered(Collective("dispatch", everyone(gpus), 1, routing=routing)).to_numpy()
    np.testing.assert_allclose(dispatch, sampled, rtol=0.12)
    assert dispatch.sum() == pytest.approx(sampled.sum(), rel=0.01)


def test_deduplicated_dispatch_over_uneven_pieces():
    routing = TokenRouting(48, 4, deduplicate=True)
    sent = lowered(Collective("dispatch", everyone(12), 1, routing=routing)).to_numpy()
    assert sent[:8, 8:].sum() == pytest.approx(8 * routing.reach(4 / 12))
    assert sent[8:, :8].sum() == pytest.approx(4 * routing.reach(8 / 12))
    assert not (sent[:8, 8:] * (1 - np.eye(8, 4))).any()


def test_skew_moves_load_to_one_rank_and_combine_returns_it():
    def sent(op, **routing):
        return lowered(Collective(op, everyone(32), 1, routing=TokenRouting(128, 4, **routing))).to_numpy()

    even, skewed = sent("dispatch"), sent("dispatch", skew=3)
    assert skewed.sum() == pytest.approx(even.sum())
    assert skewed[:, 0].sum() == pytest.approx(3 * even[:, 0].sum())
    even, skewed = sent("dispatch", deduplicate=True), sent("dispatch", skew=3, deduplicate=True)
    assert skewed[:8, 0].sum() == pytest.approx(3 * even[:8, 0].sum())
    assert skewed[8:, :8].sum() > even[8:, :8].sum()
    assert sent("dispatch", skew=1e6, deduplicate=True)[8:, :8].sum() == pytest.approx(24)
    np.testing.assert_allclose(sent("combine", skew=3, deduplicate=True), skewed.T)
