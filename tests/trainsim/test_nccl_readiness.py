from itertools import permutations

import numpy as np
import pytest

from routing.network import DirectNetwork
from tests.support import flat_network
from traffic.cluster import Cluster
from traffic.collectives import Collective, TokenRouting
from traffic.groups import Groups
from trainsim.communication import Phase
from trainsim.nccl import check, working_rails


def phase(op, sizes, axis, kind="data", **more):
    return Phase(op, Collective(op, Groups(sizes, (axis,)), 1e6, kind, **more))


def dense_job(*sizes):
    ops = (("all_gather", "tp"), ("all_reduce", "dp"), ("send_forward", "pp"))
    return [phase(op, sizes, axis, kind) for axis, (op, kind) in enumerate(ops)]


def test_a_pipeline_that_changes_rail_is_named():
    found = check(dense_job(2, 3, 4), flat_network(24))
    assert not found.runs
    assert not found.settings
    data, pipeline = found.problems
    assert pipeline.startswith(
        "pp: 12 of 18 hops change rail. In group [0, 6, 12, 18], GPU 6 (rail 6) cannot reach GPU 12"
    )
    assert "[6, 8, 10]" in data


def test_an_aligned_job_runs_and_gets_its_settings():
    found = check(dense_job(8, 1, 4), flat_network(32))
    assert found.runs
    assert found.settings[0].startswith("NCCL_CROSS_NIC=0")
    assert "not a guarantee" in found.note


def test_a_spine_or_one_domain_needs_nothing():
    for network in (flat_network(24, spine=True), flat_network(24, 24, host_size=4)):
        found = check(dense_job(2, 3, 4), network)
        assert (found.runs, found.problems, found.settings) == (True, (), ())


def test_eight_plus_one_fails():
    assert not check([phase("all_reduce", (9,), 0)], flat_network(16)).runs


def test_the_relay_stays_in_one_host_of_a_rack():
    job = [phase("all_to_all", (144,), 0)]
    rack = flat_network(144, 72, host_size=4)
    assert "no member in its host" in check(job, rack).problems[0]
    assert working_rails(job, rack.cluster) == 4
    assert check(job, flat_network(144, 72, host_size=4, rails=4)).runs
    deepep = check([phase("dispatch", (144,), 0, routing=TokenRouting(288, 8, deduplicate=True))], rack)
    assert deepep.runs
    assert "DeepEP" in deepep.settings[-1]


def test_working_rails():
    assert working_rails(dense_job(2, 3, 4), flat_network(24).cluster) == 2
    assert working_rails(dense_job(1, 3, 8), flat_network(24).cluster) == 1


def test_placement_counts():
    job, network = [phase("send_forward", (2,), 0)], flat_network(16)
    assert [check(job, network, np.array([0, gpu])).runs for gpu in (8, 9, 8)] == [True, False, True]


@pytest.mark.parametrize("op", ["all_to_all", "shift"])
def test_the_rule_matches_trying_each_pair(op):
    rng, verdicts = np.random.default_rng(0), set()
    network = flat_network(16, 8, host_size=4, rails=2)
    for _ in range(200):
        gpus = rng.permutation(16)[: rng.integers(2, 12)]
        talkers = permutations(gpus, 2) if op == "all_to_all" else zip(gpus, np.roll(gpus, -1), strict=True)
        expected = all(
            src // 8 == dst // 8 or any(relay // 4 == src // 4 and relay % 2 == dst % 2 for relay in gpus)
            for src, dst in talkers
        )
        assert check([phase(op, (len(gpus),), 0)], network, gpus).runs == expected
        verdicts.add(expected)
    assert verdicts == {True, False}


def test_the_model_does_not_apply_to_direct_networks():
    pair = DirectNetwork(
        cluster=Cluster(gpus=2, hb_size=1, host_size=1, rails=1),
        hb_bytes_per_s=np.zeros(2),
        link_src=np.array([0, 1]),
        link_dst=np.array([1, 0]),
        link_bytes_per_s=np.ones(2),
    )
    found = check([phase("all_reduce", (2,), 0)], pair)
    assert not found.applies
    assert "does not apply" in found.note
