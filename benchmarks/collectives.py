"""CPU time to lower, check, route and re-time collectives on 131,072 GPUs.

python benchmarks/collectives.py
"""

from dataclasses import replace
from functools import partial

from measure import timed

from railnet.catalogs import load_catalog
from railnet.fabrics import FabricSpec, build_fabric
from traffic.collectives import Collective, TokenRouting
from traffic.groups import Groups
from trainsim.communication import Communicator, Phase, collective_matrix
from trainsim.nccl import check

GPUS = 131_072
DENSE, EXPERTS = (8, 1024, 16), (64, 128, 16)
DEEPEP = TokenRouting(256, 8, 8, 4, deduplicate=True)
CASES = {
    "tensor all-gather": Collective("all_gather", Groups(DENSE, (0,)), 1e9),
    "data all-reduce": Collective("all_reduce", Groups(DENSE, (1,)), 1e11),
    "pipeline send": Collective("send_forward", Groups(DENSE, (2,)), 1e9),
    "all-reduce on all GPUs": Collective("all_reduce", Groups((GPUS,), (0,)), 1e9),
    "all-to-all on all GPUs": Collective("all_to_all", Groups((GPUS,), (0,)), 1e9),
    "de-duplicated dispatch": Collective("dispatch", Groups(EXPERTS, (0,)), 1e8, routing=DEEPEP),
}

if __name__ == "__main__":
    print("| Accelerator | Collective | Lower, ms | NCCL check, ms | First time, ms | Another size, us |")
    print("|---|---|--:|--:|--:|--:|")
    for name in ("h100", "gb200"):
        accelerator = load_catalog().accelerator(name)
        network = build_fabric(FabricSpec(kind="rail-only"), GPUS, accelerator).network()
        for case, collective in CASES.items():
            communicator = Communicator(network=network, accelerator=accelerator)
            lower_s, _ = timed(partial(collective_matrix, collective, network.cluster, accelerator))
            check_s, _ = timed(partial(check, [Phase(case, collective)], network))
            first_s, _ = timed(partial(communicator.time_s, collective))
            sizes = [replace(collective, bytes=collective.bytes + more) for more in range(1000)]
            again_s, _ = timed(partial(list, map(communicator.time_s, sizes)))
            cells = " | ".join(f"{1e3 * each:,.0f}" for each in (lower_s, check_s, first_s, again_s))
            print(f"| {name} | {case} | {cells} |", flush=True)
