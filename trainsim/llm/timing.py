"""The time of an iteration: kernels, the communication that they do not hide, and the pipeline schedule."""

import math
from collections.abc import Callable
from typing import NamedTuple

from traffic.collectives import Collective
from trainsim.accelerator import Accelerator
from trainsim.calibration.constants import Constants, Overrides
from trainsim.llm.blocks import Block, Shape, Work, block, shape_of
from trainsim.llm.job import DTYPE_BYTES, Grid, Job
from trainsim.llm.messages import (
    Message,
    block_message,
    collective,
    hop_messages,
    replicated_message,
    syncs,
    tied_table_message,
)
from trainsim.llm.schedule import Load, length
from trainsim.llm.stages import Contents, Weights, stage_runs, stage_weights
from trainsim.mesh.rules import Pass

# Bytes moved to add one 16-bit gradient to its buffer, by the buffer's width. Into 32 bits it is also cast
# (2 + 4) and cleared (2).
_ACCUMULATION_BYTES = {2: 3 * 2, 4: 3 * 4 + 8}


class Spent(NamedTuple):
    """Seconds of one pass of one micro-batch, by cause."""

    compute: float = 0
    tp: float = 0
    cp: float = 0
    ep: float = 0
    pp: float = 0
    dp: float = 0


class StageTime(NamedTuple):
    forward: Spent
    backward: Spent  # with the weight gradient
    weight_gradient_s: float


class Timing(NamedTuple):
    pipeline_s: float
    sync_s: float
    optimizer_s: float
    stages: list[StageTime]  # one for each run of equal stages
    pace: int  # the run that sets the pace

    @property
    def iteration_s(self) -> float:
        return self.pipeline_s + self.sync_s + self.optimizer_s


class _Kernels(NamedTuple):
    """Seconds."""

    total: float
    products: float
    flash: float


def _exposed_s(time_s: float, window_s: float, hidden: float) -> float:
    """Communication beside `window_s` of compute. The two share cores and memory, so not all is hidden."""
    return time_s - hidden * min(time_s, window_s)


class Timer:
    """Times jobs that differ only in their layout, and remembers what they share.

    No part of the result falls when a collective's time rises, so lower bounds on those give one on the job.
    """

    def __init__(
        self,
        job: Job,
        accelerator: Accelerator,
        time_s: Callable[[Collective], float],
        overrides: Overrides | None = None,
    ) -> None:
        self._time_s = time_s
        self._constants = constants = Constants(accelerator, (job.stack.name, job.stack.kin), overrides)
        self._narrow = constants.roofline(job.dtype)
        self._wide = constants.roofline("fp16" if job.dtype == "fp16" else "bf16")
        self._flash_flops_per_s = self._wide.flops_per_s * constants["attention_efficiency"]
        if job.stack.portable_attention and "fp8" in accelerator.flops_per_s:  # Hopper or later
            self._flash_flops_per_s *= constants["portable_attention"]
        # The expected largest of n normal deviates is about the root of 2 ln n.
        self._slowest = 1 + constants["jitter"] * math.sqrt(2 * math.log(job.gpus))
        self._messages: dict[tuple[Grid, Message], float] = {}
        self._kernels: dict[tuple[str, Shape], tuple[_Kernels, _Kernels, _Kernels]] = {}
        self._blocks: dict[tuple[str, Shape, Grid], StageTime] = {}
        self._layers: dict[tuple[Contents, Shape, Grid], tuple[StageTime, Weights]] = {}

    def time(self, job: Job) -> Timing:
        layout, shape, pipeline = job.layout, shape_of(job), job.pipeline
        grid, hidden = layout.grid, self._constants["dp_hidden"]
        hop_s = self._hop_s(job, shape, grid)
        hops_hide = job.stack.overlap_pp and layout.vpp > 1
        stages, loads = [], []
        sync_s = optimizer_s = 0.0
        for run in stage_runs(job.model, layout.pp, layout.vpp):
            (forward, backward, late_s), weights = self.stage(job, shape, grid, run.contents)
            pp_s = [hop_s * layout.vpp] * 2
            if hops_hide:
                pp_s = [_exposed_s(pp_s[0], spent.compute, hidden) for spent in (forward, backward)]
            dp_s, once_s = self._data_parallel_s(job, grid, weights, run.layers, forward, backward)
            forward, backward = Spent(*forward[:4], pp_s[0], dp_s[0]), Spent(*backward[:4], pp_s[1], dp_s[1])
            stages.append(StageTime(forward, backward, late_s))
            loads.append(Load(len(run.stages), sum(forward), sum(backward), late_s))
            sync_s = max(sync_s, once_s)
            optimizer_s = max(optimizer_s, self._optimizer_s(job, grid, weights))
        if message := tied_table_message(job, shape):
            sync_s += self._time_s(collective(job, message, (0, layout.pp - 1)))
        pipeline_s, pace = length(pipeline, loads)
        return Timing(pipeline_s, sync_s, optimizer_s, stages, pace)

    def block(self, job: Job, name: str, shape: Shape, grid: Grid) -> StageTime:
        """One block for one micro-batch."""
        key = name, shape, grid
        if key not in self._blocks:
            sized = block(name, shape)
            if (name, shape) not in self._kernels:
                self._kernels[name, shape] = self._block_kernels(job, name, sized)
            forward, backward, late = self._kernels[name, shape]
            both = _Kernels(backward.total + late.total, backward.products + late.products, backward.flash)
            self._blocks[key] = StageTime(
                self._pass(job, grid, sized.passes[Pass.FORWARD], forward),
                self._pass(job, grid, sized.passes[Pass.BACKWARD], both),
                late.total,
            )
        return self._blocks[key]

    def _message_s(self, job: Job, grid: Grid, message: Message) -> float:
        """Routed on the groups of all stages at once, as they run in a full pipeline."""
        key = grid, message
        if key not in self._messages:
            self._messages[key] = self._time_s(collective(job, message))
        return self._messages[key]

    def _block_kernels(self, job: Job, name: str, sized: Block) -> tuple[_Kernels, _Kernels, _Kernels]:
        constants, wide = self._constants, self._wide
        scale = self._slowest * (job.expert_skew if name == "experts" and job.layout.ep > 1 else 1)
        result = []
        for during, work in sized.passes.items():
            products_s = sum(times * wide.product_s(product) for product, times in work.products)
            products_s += sum(
                times * self._narrow.product_s(product) for product, times in work.narrow_products
            )
            flash_s = work.flash_flops / self._flash_flops_per_s
            moved_bytes = work.pointwise_bytes * constants["pointwise_passes"] + work.score_bytes
            idle_s = work.kernels * constants["kernel_s"] + sized.experts * constants["expert_s"]
            if during is not Pass.WEIGHT_GRADIENT:
                idle_s += constants["routing_s"] if name == "experts" else 0
            elif not job.stack.fused_accumulation:
                moved_bytes += (sized.parameters + sized.expert_parameters) * _ACCUMULATION_BYTES[
                    DTYPE_BYTES[job.grad_dtype]
                ]
            total_s = scale * (products_s + flash_s + moved_bytes / wide.bytes_per_s) + idle_s
            result.append(_Kernels(total_s, products_s, flash_s))
        return result[0], result[1], result[2]

    def _pass(self, job: Job, grid: Grid, work: Work, kernels: _Kernels) -> Spent:
        stack, hidden = job.stack, self._constants["tp_hidden"]
        overlap_tp = stack.overlap_tp and job.layout.sequence_parallel
        tp_s = beside_products_s = cp_s = ring_s = ep_s = 0.0
        for exchange, times in work.exchanges.items():
            time_s = times * self._message_s(job, grid, block_message(exchange))
            if exchange.axis == "ep":
                ep_s += time_s
            elif exchange.op == "shift":
                ring_s += time_s
            elif exchange.axis == "cp":
                cp_s += time_s
            elif exchange.axis == "tp" and (
                overlap_tp or (exchange.input_side and stack.overlap_tp_backward)
            ):
                beside_products_s += time_s
            else:
                tp_s += time_s
        tp_s += _exposed_s(beside_products_s, kernels.products, hidden)
        cp_s += _exposed_s(ring_s, kernels.flash, hidden)
        return Spent(kernels.total, tp_s, cp_s, ep_s)

    def stage(self, job: Job, shape: Shape, grid: Grid, contents: Contents) -> tuple[StageTime, Weights]:
        key = contents, shape, grid
        if key not in self._layers:
            sums, late_s = [[0.0] * 4, [0.0] * 4], 0.0
            for name, count in contents:
                timed = self.block(job, name, shape, grid)
                late_s += count * timed.weight_gradient_s
                for total, spent in zip(sums, (timed.forward, timed.backward), strict=True):
                    for cause in range(4):
                        total[cause] += count * spent[cause]
            if job.stack.overlap_ep:
                # One micro-batch's tokens travel while another's pass, in the other direction, computes.
                window_s = (sums[0][0] + sums[1][0]) / 2
                for total in sums:
                    total[3] = _exposed_s(total[3], window_s, self._constants["ep_hidden"])
            self._layers[key] = (
                StageTime(Spent(*sums[0]), Spent(*sums[1]), late_s),
                stage_weights(contents, shape),
            )
        return self._layers[key]

    def _hop_s(self, job: Job, shape: Shape, grid: Grid) -> float:
        layout = job.layout
        if layout.pp == 1:
            return 0.0
        send, *gathers = hop_messages(job, shape)
        if layout.vpp > 1:
            send = send._replace(op="shift")
        return self._constants["hop_s"] + sum(self._message_s(job, grid, each) for each in (send, *gathers))

    def _data_parallel_s(
        self, job: Job, grid: Grid, weights: Weights, layers: int, forward: Spent, backward: Spent
    ) -> tuple[list[float], float]:
        """Exposed time in the forward and the backward pass of each micro-batch, and once an iteration."""
        each_s, once_s = [0.0, 0.0], [0.0, 0.0]
        for sync in syncs(job, weights, layers):
            time_s = sync.buckets * self._message_s(job, grid, sync.message)
            (each_s if sync.each_round else once_s)[sync.during is not Pass.FORWARD] += time_s
        per_round = job.micro_batches / job.pipeline.rounds
        if job.stack.overlap_dp:
            # The first gather and the last reduction have nothing to hide behind.
            vpp = job.layout.vpp
            share = 1 - 1 / max(vpp, layers, 1)
            hidden = self._constants["dp_hidden"] * share
            for index, spent in enumerate((forward, backward)):
                window_s = spent.compute * per_round
                each_s[index] = _exposed_s(each_s[index], window_s, hidden)
                once_s[index] = _exposed_s(once_s[index], window_s, hidden)
        message = replicated_message(job, weights)
        replicated_s = self._message_s(job, grid, message) if message else 0.0
        return [each_s[0] / per_round, each_s[1] / per_round], once_s[0] + once_s[1] + replicated_s

    def _optimizer_s(self, job: Job, grid: Grid, weights: Weights) -> float:
        dense, experts, _ = weights
        if job.layout.zero:
            dense, experts = (
                dense / (grid.sizes["shard"] * grid.sizes["cp"]),
                experts / grid.sizes["expert_shard"],
            )
        return (dense + experts) * self._constants["optimizer_bytes"] / self._wide.bytes_per_s
