"""Every kind of job behind one protocol, and several jobs on one cluster."""

from trainsim.workloads.base import Workload
from trainsim.workloads.dlrm import Dlrm
from trainsim.workloads.inference import LlmInference
from trainsim.workloads.node_embedding import NodeEmbedding
from trainsim.workloads.sharing import Tenant, share
from trainsim.workloads.training import LlmTraining

WORKLOADS: dict[str, type[Workload]] = {
    "llm-training": LlmTraining,
    "dlrm": Dlrm,
    "node-embedding": NodeEmbedding,
    "llm-inference": LlmInference,
}

__all__ = ["WORKLOADS", "Dlrm", "LlmInference", "LlmTraining", "NodeEmbedding", "Tenant", "Workload", "share"]
