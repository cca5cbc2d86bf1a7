"""Layout search: its time at scale, and layouts timed per CPU-second beside Calculon.

    OMP_NUM_THREADS=1 python benchmarks/plan.py [CALCULON_CHECKOUT]

Calculon (github.com/calculon-ai/calculon) needs psutil, pandas and tqdm in the same environment.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import command, timed

from railnet.catalogs import load_catalog
from railnet.fabrics import FabricSpec, build_fabric
from trainsim.communication import Communicator
from trainsim.llm import JobOptions, search
from trainsim.llm.space import Space
from trainsim.llm.timing import Timer
from trainsim.models import load_model

SEARCHES = (
    ("llama3-405b", "h100", 16384, "target 10"),
    ("llama3-405b", "gb200", 16384, ""),
    ("deepseek-v3", "h800", 2048, ""),
)
GPUS, BATCH = 512, 1536  # GPT-3 175B on A100s, for both programs


def communicator():
    accelerator = load_catalog().accelerator("a100-80gb")
    network = build_fabric(FabricSpec(kind="rail-optimized"), GPUS, accelerator).network()
    return Communicator(network=network, accelerator=accelerator)


def time_every_layout(options):
    """No pruning: each layout that fits is routed and timed in full, from cold caches."""
    links = communicator()
    space = Space(options, links.accelerator)
    timer = Timer(space.template, links.accelerator, links.time_s)
    return [timer.time(job).iteration_s for job in space.jobs()]


def calculon_rate(checkout):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        arguments = [
            *(sys.executable, checkout / "bin/calculon", "llm-optimal-execution"),
            *(checkout / "models/gpt3-175B.json", GPUS, BATCH, "float16", checkout / "systems/a100_80g.json"),
            *(Path(folder) / "best.json", "--cpus", 1, "--mbs-break", "--no-tp-overlap", "--no-dp-overlap"),
        ]
        environment = os.environ | {"PYTHONPATH": f"{checkout}{os.pathsep}{os.getenv('PYTHONPATH', '')}"}
        done = subprocess.run(list(map(str, arguments)), env=environment, capture_output=True, text=True)
    found = re.search(
        r"Total executions: (\d+).*Good executions: (\d+)", done.stdout + done.stderr, re.DOTALL
    )
    if not found:
        raise SystemExit(f"Calculon failed:\n{done.stderr}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    tried, feasible = map(int, found.groups())
    print(
        f"Calculon: {feasible:,} feasible of {tried:,} in {cpu_s:.1f} CPU-s: {feasible / cpu_s:,.0f} a second"
    )
    return feasible / cpu_s


def main():
    for model, accelerator, gpus, target in SEARCHES:
        cpu_s, peak_mb, output = command(
            "plan", "--model", model, "--accelerator", accelerator, "--gpus", gpus, "--json"
        )
        routed = json.loads(output)["evaluated"]
        print(
            f"plan {model} on {gpus:,} {accelerator}: {cpu_s:.1f} CPU-s, {peak_mb:.0f} MB, {routed} evaluated {target}"
        )

    options = JobOptions(
        model=load_model("gpt3-175b"), gpus=GPUS, global_batch=BATCH, seq_len=2048, dtype="fp16"
    )
    cpu_s, times_s = timed(lambda: time_every_layout(options))
    rate = len(times_s) / cpu_s
    print(f"railnet, no pruning: {len(times_s):,} feasible in {cpu_s:.2f} CPU-s: {rate:,.0f} a second")
    cpu_s, plans = timed(lambda: search(options, communicator(), top=1))
    same = plans.estimates[0].iteration_s <= min(times_s) * (1 + 1e-9)
    print(
        f"railnet, pruned (warm): {plans.evaluated} routed in {cpu_s:.2f} CPU-s; the same best layout: {same}"
    )
    if len(sys.argv) > 1:
        print(f"ratio without pruning: {rate / calculon_rate(Path(sys.argv[1]).resolve()):,.0f} (target 100)")


if __name__ == "__main__":
    main()
