"""Training a transformer: its layout, traffic, memory and step time, and the search for the best layout."""

from trainsim.llm.defaults import resolve
from trainsim.llm.job import Job, Layout
from trainsim.llm.messages import phases
from trainsim.llm.options import JobOptions
from trainsim.llm.planning.search import Plans, search
from trainsim.llm.report import estimate

__all__ = ["Job", "JobOptions", "Layout", "Plans", "estimate", "phases", "resolve", "search"]
