"""The memory of the heaviest GPU."""

from functools import lru_cache
from typing import NamedTuple

from trainsim.llm.blocks import Shape, block, shape_of
from trainsim.llm.job import ACTIVATION_BYTES, DTYPE_BYTES, Job
from trainsim.llm.stages import Contents, stage_runs, stage_weights

OPTIMIZER_BYTES = 12  # Adam: a 32-bit copy of each weight and two moments


class Memory(NamedTuple):
    """Bytes."""

    weights: float
    gradients: float
    optimizer: float
    activations: float


class _Footprint(NamedTuple):
    kept_bytes: float  # by the layers, for one micro-batch
    once_bytes: float  # the loss, and the block being recomputed
    loss_bytes: float
    dense: float
    experts: float
    largest_block: float  # parameters


@lru_cache(maxsize=65536)
def _footprint(contents: Contents, shape: Shape) -> _Footprint:
    blocks = {name: block(name, shape) for name, _ in contents}
    loss_bytes = blocks["loss"].kept_bytes if "loss" in blocks else 0
    kept_bytes = sum(count * blocks[name].kept_bytes for name, count in contents) - loss_bytes
    remade = {name: sized.remade_bytes for name, sized in blocks.items()}
    attention_bytes = max(remade.get("attention", 0), remade.get("windowed attention", 0))
    layer_bytes = attention_bytes + max(
        remade.get("mlp", 0), remade.get("router", 0) + remade.get("experts", 0)
    )
    dense, experts, _ = stage_weights(contents, shape)
    largest = max(sized.parameters + sized.expert_parameters for sized in blocks.values())
    return _Footprint(kept_bytes, max(loss_bytes, layer_bytes), loss_bytes, dense, experts, largest)


def memory(job: Job) -> Memory:
    layout, shape, pipeline = job.layout, shape_of(job), job.pipeline
    sizes = layout.grid.sizes
    grad_bytes, zero = DTYPE_BYTES[job.grad_dtype], layout.zero
    candidates = []
    for run in stage_runs(job.model, layout.pp, layout.vpp):
        kept_bytes, once_bytes, loss_bytes, dense, experts, largest = _footprint(run.contents, shape)
        whole = dense + experts
        sharded = dense / (sizes["shard"] * sizes["cp"]) + experts / sizes["expert_shard"]
        # ZeRO 2 and 3 hold two blocks whole: the one at work and the one on the wire. An interleaved pipeline
        # holds a chunk for a whole round.
        working = min(whole, sharded + max(2 * largest, whole / layout.vpp if layout.vpp > 1 else 0))
        held = pipeline.in_flight(run.stages[0])
        if layout.schedule == "gpipe":
            once_bytes += (held - 1) * loss_bytes
        candidates.append(
            Memory(
                ACTIVATION_BYTES * (working if zero == 3 else whole),
                grad_bytes * (working if zero >= 2 else whole),
                OPTIMIZER_BYTES * (sharded if zero else whole),
                kept_bytes * held / layout.vpp + once_bytes,
            )
        )
    return max(candidates, key=sum)
