"""Record the collectives that real PyTorch issues while it trains a small transformer on four CPU processes.

    python tests/ground_truth/record.py           rewrites trace.jsonl
    python tests/ground_truth/record.py --check   fails if a fresh recording differs from trace.jsonl

It needs torch and nothing from railnet, so that the trace is independent of what it checks.
"""

import argparse
import difflib
import json
import math
import os
import socket
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.distributed_c10d import _resolve_process_group
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleInterleaved1F1B
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)
from torch.utils._python_dispatch import TorchDispatchMode

TRACE = Path(__file__).with_name("trace.jsonl")
WORLD = 4
LAYERS, HIDDEN, HEADS, KV_HEADS, FFN, VOCAB, SEQ = 8, 128, 8, 4, 320, 512, 48
HEAD_DIM = HIDDEN // HEADS
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": LAYERS,
    "hidden_size": HIDDEN,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "intermediate_size": FFN,
    "vocab_size": VOCAB,
}
# Each case is written as railnet's job options, and `build` sets PyTorch up to match.
DEFAULTS = {
    **dict.fromkeys(("tp", "pp", "dp", "vpp"), 1),
    **{"seq_len": SEQ, "micro_batch": 2, "zero": 0, "sequence_parallel": False, "grad_dtype": "bf16"},
}
CASES = {
    "ddp": {"dp": 4, "global_batch": 8},
    "fsdp2": {"dp": 4, "global_batch": 8, "zero": 3, "grad_dtype": "fp32"},
    "fsdp2 without resharding": {"dp": 4, "global_batch": 8, "zero": 2},
    "hybrid fsdp2": {"dp": 4, "global_batch": 8, "zero": 3, "shard_size": 2, "grad_dtype": "fp32"},
    "tp": {"tp": 4, "global_batch": 2},
    "tp with sequence parallelism": {"tp": 4, "global_batch": 2, "sequence_parallel": True},
    "pipeline": {"pp": 4, "global_batch": 8},
    "interleaved pipeline": {"pp": 4, "vpp": 2, "global_batch": 8},
    "tp x fsdp2": {"tp": 2, "dp": 2, "global_batch": 4, "zero": 3, "grad_dtype": "fp32"},
}


class Layer(nn.Module):
    """A Llama layer with Q, K, V in one matrix and gate, up in another, interleaved so that rows split."""

    def __init__(self):
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(HIDDEN), nn.RMSNorm(HIDDEN)
        self.qkv = nn.Linear(HIDDEN, (HEADS + 2 * KV_HEADS) * HEAD_DIM, bias=False)
        self.out = nn.Linear(HIDDEN, HIDDEN, bias=False)
        self.gate_up = nn.Linear(HIDDEN, 2 * FFN, bias=False)
        self.down = nn.Linear(FFN, HIDDEN, bias=False)

    def forward(self, x):
        group = HEADS // KV_HEADS
        fused = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, group + 2, HEAD_DIM))
        q, k, v = (part.flatten(2, 3).transpose(1, 2) for part in fused.split([group, 1, 1], dim=3))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.mlp_norm(x)).unflatten(-1, (-1, 2)).unbind(-1)
        return x + self.down(F.silu(gate) * up)


def transformer(slot=0, slots=1):
    """The part of the model in one pipeline slot."""
    model = nn.Sequential()
    if slot == 0:
        model.add_module("embedding", nn.Embedding(VOCAB, HIDDEN))
    for layer in range(LAYERS // slots):
        model.add_module(f"layer{layer}", Layer())
    if slot == slots - 1:
        model.add_module("norm", nn.RMSNorm(HIDDEN))
        model.add_module("head", nn.Linear(HIDDEN, VOCAB, bias=False))
    return model.to(torch.bfloat16)


def loss_of(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


def split_tensors(model, mesh, sequence_parallel):
    between = Shard(1) if sequence_parallel else Replicate()
    plan = {
        "embedding": RowwiseParallel(input_layouts=Replicate(), output_layouts=between),
        "head": ColwiseParallel(input_layouts=between, output_layouts=Shard(-1), use_local_output=False),
    }
    for name in ("qkv", "gate_up"):
        plan[f"layer*.{name}"] = ColwiseParallel(input_layouts=between)
    for name in ("out", "down"):
        plan[f"layer*.{name}"] = RowwiseParallel(output_layouts=between)
    if sequence_parallel:
        for name in ("layer*.attention_norm", "layer*.mlp_norm", "norm"):
            plan[name] = SequenceParallel(use_local_output=True)
    parallelize_module(model, mesh, plan)


def shard_weights(model, mesh, job):
    reduce_dtype = torch.float32 if job["grad_dtype"] == "fp32" else torch.bfloat16
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=reduce_dtype)
    for module in (*model.children(), model):
        fully_shard(module, mesh=mesh, mp_policy=policy, reshard_after_forward=job["zero"] == 3)


def pipeline_step(job, mesh):
    rank, slots = dist.get_rank(), job["pp"] * job["vpp"]
    device, group = torch.device("cpu"), mesh.get_group("pp")
    stages = [
        PipelineStage(transformer(at, slots), at, slots, device, group=group)
        for at in range(rank, slots, WORLD)
    ]
    micro_batches = job["global_batch"] // job["micro_batch"]
    if job["vpp"] > 1:
        schedule = ScheduleInterleaved1F1B(stages, micro_batches, loss_fn=loss_of)
    else:
        schedule = Schedule1F1B(stages[0], micro_batches, loss_fn=loss_of)
    tokens = torch.randint(VOCAB, (job["global_batch"], SEQ))

    def step():
        schedule.step(*([tokens] if rank == 0 else []), target=tokens if rank == WORLD - 1 else None)

    return step, [weight for stage in stages for weight in stage.submod.parameters()]


def build(job):
    """A function that runs the forward and backward passes, the weights, and each group's kind."""
    shards = job.get("shard_size", job["dp"])
    sizes = {"pp": job["pp"], "replica": job["dp"] // shards, "dp": shards, "tp": job["tp"]}
    sizes = {name: size for name, size in sizes.items() if size > 1}
    mesh = init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))
    kinds = {
        tuple(dist.get_process_group_ranks(mesh.get_group(name))): name.replace("replica", "dp")
        for name in sizes
    }
    if job["pp"] > 1:
        return *pipeline_step(job, mesh), kinds
    model = transformer()
    if job["tp"] > 1:
        split_tensors(model, mesh["tp"], job["sequence_parallel"])
    if job["zero"]:
        shard_weights(model, mesh["replica", "dp"] if "replica" in sizes else mesh["dp"], job)
    elif job["dp"] > 1:
        model = nn.parallel.DistributedDataParallel(model, process_group=mesh.get_group("dp"))
    tokens = torch.randint(VOCAB, (job["micro_batch"], SEQ))

    def step():
        with loss_parallel():
            loss_of(model(tokens), tokens).backward()

    return step, list(model.parameters()), kinds


def size_bytes(tensors):
    return tensors.nbytes if isinstance(tensors, torch.Tensor) else sum(map(size_bytes, tensors))


class Recorder(TorchDispatchMode):
    """Counts this rank's collectives by kind, operation, group and the size of the whole buffer."""

    def __init__(self, kinds):
        super().__init__()
        self.kinds = kinds
        self.seen = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented  # DTensor then lowers the call to plain tensors and collectives
        result = func(*args, **(kwargs or {}))
        name = func._opname
        if "c10d" in func.namespace and name not in ("wait_tensor", "recv_", "_wrap_tensor_autograd"):
            self.note(func, dict(zip((a.name for a in func._schema.arguments), args, strict=False)), result)
        return result

    def note(self, func, arguments, result):
        if "process_group" in arguments:
            group = dist.ProcessGroup.unbox(arguments["process_group"])
        else:
            group = arguments["group_name"]
            group = _resolve_process_group(group) if isinstance(group, str) else group
        ranks = tuple(dist.get_process_group_ranks(group))
        kind, name, first = self.kinds[ranks], func._opname.replace("_", ""), next(iter(arguments.values()))
        if name == "send":
            op, ranks, whole = "send", (dist.get_rank(), ranks[arguments["dst"]]), first
        elif name.startswith("allreduce"):
            op, whole = "all_reduce", first
        elif name.startswith("allgather"):
            op, whole = "all_gather", first if func.namespace == "c10d" else result
        elif name.startswith("reducescatter"):
            op, whole = "reduce_scatter", arguments["input_tensor"] if func.namespace == "c10d" else first
        else:
            raise NotImplementedError(f"the recorder does not know {func}")
        self.seen[kind, op, ranks, size_bytes(whole)] += 1


def work(rank, folder):
    torch.set_num_threads(1)
    warnings.filterwarnings(
        "ignore", ".*returned a view tensor"
    )  # it concerns in-place operations; we have none
    dist.init_process_group(
        "gloo",
        store=dist.FileStore(f"{folder}/store", WORLD),
        rank=rank,
        world_size=WORLD,
        timeout=timedelta(minutes=3),
    )
    found = {}
    for name, case in CASES.items():
        torch.manual_seed(0)
        step, weights, kinds = build(DEFAULTS | case)
        optimizer = torch.optim.SGD(weights, lr=1e-3, foreach=False)
        recorder = Recorder(kinds)
        for context in (nullcontext(), nullcontext(), recorder):  # the first two steps carry set-up messages
            with context:
                step()
                optimizer.step()
                optimizer.zero_grad()
        found[name] = [[*key, count] for key, count in recorder.seen.items()]
    Path(folder, f"{rank}.json").write_text(json.dumps(found))
    dist.barrier()
    dist.destroy_process_group()


def record():
    os.environ["GLOO_SOCKET_IFNAME"] = next(
        name for _, name in socket.if_nameindex() if name.startswith("lo")
    )
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, args=(folder,), nprocs=WORLD)
        by_rank = [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(WORLD)]
    parameters = sum(math.prod(weight.shape) for weight in transformer().parameters())
    lines = [
        {"format": 1, "torch": torch.__version__.split("+")[0], "model": CONFIG, "parameters": parameters}
    ]
    for name, case in CASES.items():
        lines.append({"case": name, "job": DEFAULTS | case})
        members = Counter(
            (kind, op, tuple(group), size, count)
            for found in by_rank
            for kind, op, group, size, count in found[name]
        )
        for (kind, op, group, size, count), agreeing in sorted(members.items()):
            if agreeing != (1 if op == "send" else len(group)):
                raise RuntimeError(f"in {name}, the ranks of {group} disagree about an {op} of {size} bytes")
            lines.append({"kind": kind, "op": op, "group": group, "bytes": size, "count": count})
    return "".join(f"{json.dumps(line)}\n" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--check", action="store_true", help="compare with the committed trace, and keep it")
    check = parser.parse_args().check
    fresh = record()
    if not check:
        TRACE.write_text(fresh)
    elif fresh != TRACE.read_text():
        sys.exit(
            "".join(
                difflib.unified_diff(
                    TRACE.read_text().splitlines(True), fresh.splitlines(True), "committed", "fresh"
                )
            )
        )
    print(f"{TRACE.name} holds what PyTorch {torch.__version__} does in {len(CASES)} cases")


if __name__ == "__main__":
    main()
