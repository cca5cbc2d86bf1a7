"""Every option. None means that it was not given, so a preset or a default may still fill it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from railnet.options.values import (
    Choice,
    byte_count,
    choice,
    flag,
    matrix,
    name,
    path,
    ratio,
    real,
    text,
    whole,
)

CLUSTER, FABRIC, PRICES, JOB, ROUTING = "cluster", "fabric", "prices", "job", "routing"
OWN, OUTPUT = "own", "output"  # options of single commands; a study file may not name outputs


@dataclass(frozen=True)
class Option:
    group: str
    parse: Callable[[Any], Any]
    metavar: str
    help: str
    default: Any = None
    repeats: bool = False


def _option(*declared: Any, **more: Any) -> Any:
    return field(default=None, metadata={"option": Option(*declared, **more)})


@dataclass(frozen=True, kw_only=True)
class Study:
    gpus: int | None = _option(CLUSTER, whole, "N", "GPUs in the cluster")
    accelerator: str | None = _option(CLUSTER, name, "NAME", "catalog entry", "h100")
    hb_size: int | None = _option(CLUSTER, whole, "K", "GPUs in an HB domain")
    host_size: int | None = _option(CLUSTER, whole, "H", "GPUs under one operating system")
    hb_gbps: float | None = _option(CLUSTER, real, "X", "HB bandwidth, Gb/s per GPU per direction")
    nic_gbps: float | None = _option(CLUSTER, real, "X", "NIC bandwidth, Gb/s per GPU per direction")

    fabric: tuple[Choice, ...] | None = _option(
        FABRIC, choice, "KIND[:key=value,...]", "a kind or preset, with its own options", repeats=True
    )
    radix: int | None = _option(FABRIC, whole, "R", "switch ports at the link's speed (default 64)")
    spine_radix: int | None = _option(FABRIC, whole, "R", "the same above the leaves (default: radix)")
    switch: str | None = _option(FABRIC, name, "NAME", "catalog switch to bill (default: one of that radix)")
    rails: int | None = _option(FABRIC, whole, "R", "rails (default: one for each slot of a domain)")
    oversubscription: float | None = _option(
        FABRIC, ratio, "X", "of the top tier, or between pods (default 1)"
    )
    cross_rail_gbps: float | None = _option(FABRIC, real, "X", "per GPU: a thin spine above complete rails")
    planes: int | None = _option(FABRIC, whole, "P", "split each NIC over P copies of the fabric")
    pod_size: int | None = _option(FABRIC, whole, "N", "GPUs under one full Clos")
    leaf_ports: int | None = _option(FABRIC, whole, "N", "leaf ports that face GPUs (default: half)")
    group_leaves: int | None = _option(FABRIC, whole, "N", "leaves under one set of spines")
    spare_switches: int | None = _option(FABRIC, whole, "N", "leaves kept in stock")
    rack_gpus: int | None = _option(FABRIC, whole, "N", "GPUs in a rack, for cable lengths")
    shape: str | None = _option(FABRIC, name, "AxBxC", "of a mesh or torus; also AxB or v4-N")
    link_gbps: float | None = _option(FABRIC, real, "X", "speed of one mesh or torus link")
    optical_ports: int | None = _option(FABRIC, whole, "N", "optical-rails: ports on a NIC (default 4)")
    join_rails: bool | None = _option(FABRIC, flag, "", "optical-rails: circuits may join different rails")

    prices: str | None = _option(PRICES, name, "NAME", "market or paper", "market")
    catalog: str | None = _option(PRICES, path, "FILE", "your own parts, prices and fitted constants")
    years: float | None = _option(PRICES, real, "N", "of ownership (default: the price set's)")

    workload: Choice | None = _option(
        JOB, choice, "KIND[:key=value,...]", "llm-training (default), dlrm, node-embedding or llm-inference"
    )
    model: str | None = _option(JOB, path, "NAME_OR_JSON", "a preset, or a Hugging Face config.json")
    seq_len: int | None = _option(JOB, whole, "N", "tokens in a sequence (default: the model's)")
    global_batch: int | None = _option(JOB, whole, "N", "sequences in an iteration")
    micro_batch: int | None = _option(JOB, whole, "N", "sequences in a micro-batch")
    tp: int | None = _option(JOB, whole, "N", "tensor-parallel degree")
    cp: int | None = _option(JOB, whole, "N", "context-parallel degree")
    ep: int | None = _option(JOB, whole, "N", "expert-parallel degree")
    etp: int | None = _option(JOB, whole, "N", "tensor-parallel degree of experts (default: tp)")
    pp: int | None = _option(JOB, whole, "N", "pipeline stages")
    dp: int | None = _option(JOB, whole, "N", "data-parallel degree (default: the rest)")
    vpp: int | None = _option(JOB, whole, "N", "model chunks on a pipeline stage")
    zero: int | None = _option(JOB, whole, "0..3", "ZeRO stage (default 1)")
    shard_size: int | None = _option(
        JOB, whole, "N", "hybrid sharding: ranks that share a copy (default: dp)"
    )
    sequence_parallel: bool | None = _option(JOB, flag, "", "default: on when tp > 1")
    recompute: str | None = _option(
        JOB, name, "MODE", "none, selective or full (default: the least that fits)"
    )
    schedule: str | None = _option(JOB, name, "NAME", "1f1b (default), interleaved, gpipe or zero-bubble")
    cp_mode: str | None = _option(JOB, name, "MODE", "ring (default) or all-to-all")
    order: str | None = _option(JOB, name, "AXES", "rank order, fastest first (default tp-cp-ep-dp-pp)")
    dtype: str | None = _option(JOB, name, "NAME", "bf16 (default), fp16, fp8 or mxfp8")
    grad_dtype: str | None = _option(JOB, name, "NAME", "fp32 (default), bf16 or fp16")
    stack: str | None = _option(JOB, name, "NAME", "training software (default megatron-core)")
    flash_attention: bool | None = _option(JOB, flag, "", "default: the stack's choice")
    overlap_tp: bool | None = _option(
        JOB, flag, "", "hide tensor-parallel traffic (default: the stack's choice)"
    )
    overlap_dp: bool | None = _option(JOB, flag, "", "the same for data-parallel traffic")
    overlap_ep: bool | None = _option(JOB, flag, "", "the same for expert traffic")
    algorithm: str | None = _option(
        JOB, name, "NAME", "auto (default), hierarchical, ring, single-ring, halving-doubling, tree or direct"
    )
    expert_skew: float | None = _option(JOB, real, "X", "the busiest expert rank's load over the mean")
    deduplicate: bool | None = _option(JOB, flag, "", "send a token once to each domain, as DeepEP does")
    dispatch_dtype: str | None = _option(JOB, name, "NAME", "of tokens sent to experts: bf16, fp16 or fp8")
    stock_nccl: bool | None = _option(JOB, flag, "", "search only layouts that stock NCCL runs")
    placement: str | None = _option(
        JOB, name, "MODE", "of a study's [[jobs]]: packed (default) or fragmented"
    )
    jobs: tuple[Mapping[str, Any], ...] | None = (
        None  # has no flag: tables of job options, with gpus and name
    )

    policy: str | None = _option(
        ROUTING, name, "NAME", "optimal, pxn, receiver, two-phase or direct", "optimal"
    )
    gap: float | None = _option(ROUTING, real, "X", "stop within this share of the lower bound", 0.001)
    time_limit: float | None = _option(
        ROUTING, real, "S", "CPU-seconds for one solve (default 120; for a job's phase, 15)"
    )
    queue_pairs: int | None = _option(ROUTING, whole, "N", "ECMP with N flows a pair (default 0: spraying)")
    seed: int | None = _option(ROUTING, whole, "N", "for ECMP, fragmentation and trials (default 0)")
    fail: tuple[str, ...] | None = _option(
        ROUTING, name, "WHAT", "nic:GPU, rail:INDEX, switch:NAME, cable:NAME or domain:INDEX", repeats=True
    )

    # `matrices` comes first, because the field `matrix` hides the parser of that name.
    matrices: tuple[Any, ...] | None = _option(OWN, matrix, "MATRIX", "matrix files", repeats=True)
    matrix: Any = _option(OWN, matrix, "MATRIX", "a matrix file")
    pattern: str | None = _option(OWN, name, "NAME", "all-to-all, in place of a file")
    bytes: float | None = _option(OWN, byte_count, "B", "for each ordered pair of the pattern")
    runs: str | None = _option(OWN, path, "RUNS_CSV", "measured runs (default: the shipped ones)")
    measurements: tuple[str, ...] | None = _option(
        OWN, path, "FILE", "nccl-tests logs, or tables of measured runs", repeats=True
    )
    holdout: tuple[str, ...] | None = _option(
        OWN, path, "FILE", "more of them, to report errors on without fitting", repeats=True
    )
    top: int | None = _option(OWN, whole, "N", "layouts to list", 5)
    max_slowdown: float | None = _option(OWN, real, "X", "allowed against a full Clos", 0.01)
    budget_usd: float | None = _option(OWN, real, "X", "for the network; with no --gpus, find the most GPUs")
    power_cap_w: float | None = _option(OWN, real, "X", "the same for the network's watts")
    max_tiers: int | None = _option(OWN, whole, "N", "the same for tiers of switches")
    trials: int | None = _option(OWN, whole, "N", "random sets of failures to route", 8)
    spare_hosts: int | None = _option(OWN, whole, "N", "idle hosts (default: what makes tokens cheapest)")
    scheduler: str | None = _option(OWN, text, "ADDRESS", "a Dask scheduler (default: local processes)")
    workers: int | None = _option(OWN, whole, "N", "local processes (default: one for each core)")

    export: str | None = _option(OUTPUT, name, "FORMAT", "graphml, cables, slurm or simai")
    out: str | None = _option(OUTPUT, path, "PATH", "where to write")
    paths: str | None = _option(OUTPUT, path, "FILE", "write who relays what, as CSV")
    html: str | None = _option(OUTPUT, path, "FILE", "write a report that works offline")

    def given(self, *groups: str) -> dict[str, Any]:
        """The options that have a value: all of them, or those of some groups."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        wanted = (
            name for name in values if not groups or (name in OPTIONS and OPTIONS[name].group in groups)
        )
        return {name: values[name] for name in wanted if values[name] is not None}

    def get(self, name: str) -> Any:
        """An option's value, or its declared default."""
        value = getattr(self, name)
        return OPTIONS[name].default if value is None else value


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Study) if each.metadata}


def names_in(*groups: str) -> tuple[str, ...]:
    return tuple(name for name, option in OPTIONS.items() if option.group in groups)
