"""The emulator's traffic against what PyTorch really sent. record.py makes the trace."""

import json
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from railnet.catalogs import load_catalog
from traffic.cluster import Cluster
from trainsim.communication import collective_matrix
from trainsim.llm import JobOptions, phases, resolve
from trainsim.models import load_model

HEAD, *LINES = map(json.loads, Path(__file__).with_name("trace.jsonl").read_text().splitlines())
CASES = {}
for line in LINES:
    if "case" in line:
        CASES[line["case"]] = (line["job"], calls := [])
    else:
        calls.append(line)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "config.json"
    path.write_text(json.dumps(HEAD["model"]))
    return load_model(path)


@pytest.fixture(scope="module")
def h100():
    return load_catalog().accelerator("h100")


def emulated(model, accelerator, job, stack="torchtitan"):
    return phases(resolve(JobOptions(model=model, gpus=4, recompute="none", stack=stack, **job), accelerator))


def buffers(job_phases):
    """Buffer bytes in an iteration, by kind, operation and group. A send's group is its two ends."""
    total = Counter()
    for phase in job_phases:
        collective = phase.collective
        for group in collective.groups.ranks().tolist():
            if collective.op.startswith("send"):
                order = group if collective.op == "send_forward" else group[::-1]
                keys = [("send", hop) for hop in pairwise(order)]
            else:
                keys = [(collective.op, tuple(group))]
            for key in keys:
                total[collective.kind, *key] += collective.bytes * phase.count
    return dict(total)


def recorded(calls):
    total = Counter()
    for call in calls:
        total[call["kind"], call["op"], tuple(call["group"])] += call["bytes"] * call["count"]
    return dict(total)


def test_it_is_the_same_model(model):
    assert model.parameters == HEAD["parameters"]


@pytest.mark.parametrize("case", CASES)
def test_every_group_moves_the_recorded_buffers(model, h100, case):
    job, calls = CASES[case]
    assert buffers(emulated(model, h100, job)) == pytest.approx(recorded(calls), rel=0.01)


def test_sequence_parallelism_differs_by_megatrons_second_gather(model, h100):
    """Megatron gathers each block's input again for its weight gradient; DTensor keeps it in memory."""
    job, calls = CASES["tp with sequence parallelism"]
    expected = recorded(calls)
    blocks = 2 * model.layers + 1
    expected["tp", "all_gather", (0, 1, 2, 3)] += (
        blocks * job["micro_batch"] * job["seq_len"] * model.hidden * 2
    )
    assert buffers(emulated(model, h100, job, stack="megatron-core")) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_the_matrix_holds_the_recorded_bytes_of_each_kind(model, h100, case):
    job, calls = CASES[case]
    expected = Counter()
    for (kind, op, group), size_bytes in recorded(calls).items():
        expected[kind] += size_bytes * (len(group) - 1) * (2 if op == "all_reduce" else 1)
    found = Counter()
    cluster = Cluster(gpus=4, hb_size=4, host_size=4, rails=4)
    for phase in emulated(model, h100, job | {"algorithm": "ring"}):
        found.update((collective_matrix(phase.collective, cluster, h100) * phase.count).bytes_by_kind)
    assert dict(found) == pytest.approx(dict(expected), rel=0.01)
