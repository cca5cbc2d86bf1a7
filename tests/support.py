"""Helpers that the tests share."""

from pathlib import Path

import numpy as np
import pytest

from routing.network import SwitchedNetwork
from traffic.cluster import Cluster
from traffic.units import from_gbps

ROOT = Path(__file__).resolve().parent.parent


def shared(*parts):
    """A third-party file beside the clone; the test is skipped without it."""
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        pytest.skip(f"../shared/{'/'.join(parts)} is not beside this clone")
    return path


def flat_network(gpus, hb_size=8, *, spine=False, host_size=None, rails=None, hb_gbps=3600, nic_gbps=400):
    """One ideal switch for each rail or, with a spine, for all NICs."""
    cluster = Cluster(gpus=gpus, hb_size=hb_size, host_size=host_size or hb_size, rails=rails or hb_size)
    island = np.zeros(gpus, dtype=np.int64) if spine else np.arange(gpus) % cluster.rails
    return SwitchedNetwork(
        cluster=cluster,
        hb_bytes_per_s=np.full(gpus, from_gbps(hb_gbps)),
        link_bytes_per_s=np.full((1, gpus), from_gbps(nic_gbps)),
        leaf_of_gpu=island[None, :],
        island_of_gpu=island,
        uplinks=(),
    )
