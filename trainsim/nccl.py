"""Would stock NCCL run this job on this fabric? A model of its documented behaviour, not a guarantee.

NCCL relays only on the sender's side, inside one host, through a GPU of the same communicator.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from routing.network import DirectNetwork, Network, SwitchedNetwork
from traffic.arrays import Ints, renumber
from traffic.cluster import Cluster, divisors
from traffic.collectives import Collective
from traffic.groups import Groups
from trainsim.communication import Phase

NOTE = "This is a model of NCCL's documented behaviour, not a guarantee."
_NOT_SWITCHED = "NCCL's relay limits describe switched fabrics: the model does not apply to a direct network."

_SPINELESS_SETTINGS = (
    "NCCL_CROSS_NIC=0: keep each ring and tree on one rail, as NCCL cannot tell that rails are isolated",
    "NCCL_PXN_DISABLE=0 (the default): keep the relay inside the host",
    "NCCL_P2P_PXN_LEVEL=2 (the default): relay sends and all-to-alls too",
    "NCCL_PXN_C2C=1 (the default from 2.28): relay to NICs behind a Grace CPU",
    "NCCL_IB_HCA: an exact list (leading =), in the same rail order on every host",
    "NCCL_NET_MERGE_POLICY=RAIL (from 2.30.5): do not fuse NICs of different rails",
)
_DEEPEP_SETTING = "DeepEP: use the normal kernels (v1) or keep allow_hybrid_mode=True (v2)"


@dataclass(frozen=True)
class Readiness:
    runs: bool
    problems: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()  # what an operator sets, where rails are isolated and the job runs
    applies: bool = True  # if not, `runs` is true only in that nothing was found

    @property
    def note(self) -> str:
        return NOTE if self.applies else _NOT_SWITCHED


def check(phases: Iterable[Phase], network: Network, gpu_of_rank: Ints | None = None) -> Readiness:
    """Check every communicator. Findings are kept for the latest networks, so a search can call it freely."""
    if isinstance(network, DirectNetwork):
        return Readiness(True, applies=False)
    placement = None if gpu_of_rank is None else gpu_of_rank.astype(np.int64, copy=False).tobytes()
    return _checker(network, placement).check(tuple(phases))


def working_rails(phases: Iterable[Phase], cluster: Cluster, gpu_of_rank: Ints | None = None) -> int:
    """The most rails, up to the cluster's, that a rail-only fabric can have and run the job. 1 is a Clos."""
    job = tuple(phases)
    return next(
        rails
        for rails in reversed(divisors(cluster.hb_size))
        if rails <= cluster.rails
        and _Checker(cluster, np.arange(cluster.gpus) % rails, gpu_of_rank).check(job).runs
    )


@lru_cache(maxsize=4)
def _checker(network: SwitchedNetwork, placement: bytes | None) -> "_Checker":
    gpu_of_rank = None if placement is None else np.frombuffer(placement, dtype=np.int64)
    return _Checker(network.cluster, network.island_of_gpu, gpu_of_rank)


def _rule(collective: Collective) -> str:
    if collective.op in ("send_forward", "send_backward"):
        return "pipeline"
    if collective.op in ("shift", "transfer"):
        return collective.op
    if collective.op == "all_to_all" or (collective.routing and not collective.routing.deduplicate):
        return "host"
    return "domain"  # rings, trees and DeepEP stay on one rail, and use all of a domain's HB interconnect


class _Checker:
    def __init__(self, cluster: Cluster, island_of_gpu: Ints, gpu_of_rank: Ints | None) -> None:
        self.cluster = cluster
        self.island = island_of_gpu
        self.islands = int(island_of_gpu.max()) + 1
        self.gpu_of_rank = gpu_of_rank
        self.joined = cluster.domains == 1 or bool((island_of_gpu == island_of_gpu[0]).all())
        self._found: dict[tuple[object, ...], str] = {}

    def check(self, phases: tuple[Phase, ...]) -> Readiness:
        if self.joined:
            return Readiness(True)
        active = [phase.collective for phase in phases if phase.count and phase.collective.bytes]
        problems: dict[tuple[str, str], str] = {}
        for collective in active:
            if found := self._problem(collective):
                problems.setdefault((collective.kind, _rule(collective)), f"{collective.kind}: {found}")
        if problems:
            return Readiness(False, tuple(problems.values()))
        deepep = any(each.routing and each.routing.deduplicate for each in active)
        return Readiness(True, settings=_SPINELESS_SETTINGS + (_DEEPEP_SETTING,) * deepep)

    def _problem(self, collective: Collective) -> str:
        rule, sends = _rule(collective), collective.sends
        key = rule, collective.groups, sends
        if key not in self._found:
            simple = collective.groups.simplified()
            if (rule, simple, sends) not in self._found:
                self._found[rule, simple, sends] = self._examine(rule, simple, sends)
            self._found[key] = self._found[rule, simple, sends]
        return self._found[key]

    def _examine(self, rule: str, groups: Groups, sends: tuple[tuple[int, int, float], ...]) -> str:
        members = groups.gpus(self.cluster.gpus, self.gpu_of_rank)
        if rule in ("host", "domain"):
            return self._uncovered(members, rule)
        src = np.arange(groups.size - (rule == "pipeline"))
        dst = (src + 1) % groups.size
        if rule == "transfer":
            src, dst = np.array([send[:2] for send in sends if send[2]], dtype=np.int64).reshape(-1, 2).T
        return self._unreachable(members, members[:, src], members[:, dst], relays=rule == "shift")

    def _unreachable(self, members: Ints, src: Ints, dst: Ints, *, relays: bool) -> str:
        """Sends. A pipeline link or a transfer has a communicator of two ranks, so nobody can relay it."""
        size, island = self.cluster.hb_size, self.island
        cut = (src // size != dst // size) & (island[src] != island[dst])
        if relays and cut.any():
            # A GPU is in one group only, so (group, host, island) says whether a relay is at hand.
            row = np.arange(len(members))[:, None] * self.cluster.hosts
            at_hand = (row + members // self.cluster.host_size) * self.islands + island[members]
            cut &= ~np.isin((row + src // self.cluster.host_size) * self.islands + island[dst], at_hand)
        if not cut.any():
            return ""
        group, send = np.argwhere(cut)[0]
        why = "no member in its host is on that rail" if relays else "a two-rank communicator has no relay"
        pair = self._pair(src[group, send], dst[group, send], members[group])
        return f"{cut.sum():,} of {cut.size:,} hops change rail. {pair}: {why}."

    def _uncovered(self, members: Ints, unit: str) -> str:
        """A group that spans domains needs a member on each of its rails, in each of its hosts or domains."""
        size = self.cluster.host_size if unit == "host" else self.cluster.hb_size
        members = np.sort(members, axis=1)
        members = members[members[:, 0] // self.cluster.hb_size != members[:, -1] // self.cluster.hb_size]
        if not len(members):
            return ""
        place, island = members // size, self.island[members]
        places, rails, both = (_distinct(label) for label in (place, island, place * self.islands + island))
        broken = np.flatnonzero(both < places * rails)
        if not broken.size:
            return ""
        group = members[broken[0]]
        return (
            f"{len(broken):,} of the {len(members):,} groups that span domains have other rails in one "
            f"{unit} than in the next. {self._pair(*self._witness(group, size), group)}: no member in its "
            f"{unit} is on that rail."
        )

    def _witness(self, group: Ints, size: int) -> tuple[int, int]:
        """A member, and one in another domain on a rail that the first one's host or domain lacks."""
        place, domain, island = renumber(group // size)[1], group // self.cluster.hb_size, self.island[group]
        for rail in np.unique(island):
            on_rail = group[island == rail]
            lacking = ~np.isin(place, place[island == rail])
            for target in (on_rail[0], on_rail[-1]):
                stuck = group[lacking & (domain != target // self.cluster.hb_size)]
                if stuck.size:
                    return int(stuck[0]), int(target)
        raise AssertionError("a group with a gap in its rails has a pair that cannot meet")

    def _pair(self, src: int, dst: int, group: Ints) -> str:
        listed = ", ".join(map(str, group[:6])) + (", ..." if len(group) > 6 else "")
        rails = self.cluster.rails
        return (
            f"In group [{listed}], GPU {src} (rail {src % rails}) cannot reach GPU {dst} (rail {dst % rails})"
        )


def _distinct(labels: Ints) -> Ints:
    """How many different labels each row has."""
    count: Ints = 1 + (np.diff(np.sort(labels, axis=1), axis=1) > 0).sum(axis=1)
    return count
