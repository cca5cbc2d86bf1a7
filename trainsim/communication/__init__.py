"""How long collectives take on a network."""

from trainsim.communication.communicator import Communicator
from trainsim.communication.constants import IDEAL, CommunicationConstants, shipped_constants
from trainsim.communication.planner import Phase, Planner, collective_matrix, iteration_matrix

__all__ = [
    "IDEAL",
    "CommunicationConstants",
    "Communicator",
    "Phase",
    "Planner",
    "collective_matrix",
    "iteration_matrix",
    "shipped_constants",
]
