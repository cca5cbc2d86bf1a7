"""A second formulation: multi-commodity flow on the edges of the port-level graph, in PuLP."""

from collections import defaultdict

import numpy as np
import pulp


def edge_lp_s(graph, dense, hb_size):
    """The least time for `dense`. Bytes inside a domain stay on its HB links; all others go anywhere."""
    gpu = {
        int(name.lstrip("abcdefghijklmnopqrstuvwxyz")): name
        for name, kind in graph.nodes(data="kind")
        if kind == "gpu"
    }
    capacity, fixed = defaultdict(float), defaultdict(float)
    for a, b, gbps in graph.edges(data="gbps"):
        for arc in ((a, b), (b, a)) if not graph.is_directed() else ((a, b),):
            capacity[arc] += gbps / 8  # GB/s
    problem = pulp.LpProblem("edges", pulp.LpMinimize)
    time_ms = problem.add_variable("time", 0)
    problem += time_ms
    carried = defaultdict(list)
    for src in np.flatnonzero(dense.any(axis=1)):
        wanted = defaultdict(float)
        for dst in np.flatnonzero(dense[src]):
            megabytes, domain = dense[src, dst] / 1e6, f"hb{src // hb_size}"
            if src // hb_size == dst // hb_size:
                fixed[gpu[src], domain] += megabytes
                fixed[domain, gpu[dst]] += megabytes
            else:
                wanted[gpu[dst]] += megabytes
        net_inflow = defaultdict(list)
        for number, (a, b) in enumerate(capacity):
            flow = problem.add_variable(f"f_{src}_{number}", 0)
            carried[a, b].append(flow)
            net_inflow[a].append(-flow)
            net_inflow[b].append(flow)
        for node in set(graph) - {gpu[src]}:
            problem += pulp.lpSum(net_inflow[node]) == wanted[node]
    for arc, rate in capacity.items():
        problem += pulp.lpSum(carried[arc]) + fixed[arc] <= rate * time_ms
    problem.solve(pulp.HiGHS(msg=False))
    assert problem.solverModel.getModelStatus().name == "kOptimal"
    return time_ms.value() / 1e3
