"""Plotly views of results, and the offline report that holds them. Views only read results."""

import os
from typing import TYPE_CHECKING

from railnet.result import Result
from railnet.views.page import render
from railnet.views.reports import report
from traffic.output import write_text

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

__all__ = ["figures", "write_html"]


def figures(result: Result) -> "dict[str, Figure]":
    from plotly.graph_objects import Figure

    return {card.name: Figure(card.standalone()) for card in report(result).cards if card.figures}


def write_html(result: Result, path: str | os.PathLike[str]) -> None:
    write_text(path, render(report(result)))
