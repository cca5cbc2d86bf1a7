"""What a report holds. Every string here is plain text: the page escapes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from railnet.result import Result
from railnet.views.theme import TEMPLATE, Spec, text


class Tile(NamedTuple):
    """A headline figure."""

    value: str
    label: str
    detail: str = ""


class Caveat(NamedTuple):
    title: str
    text: str
    serious: bool = False


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    left: int = 1  # columns of names; the others hold figures


@dataclass(frozen=True, kw_only=True)
class Card:
    """One view: a table, a figure, or several figures side by side that share their controls."""

    name: str
    title: str
    note: str = ""
    figures: Sequence[Spec] = ()
    headings: Sequence[tuple[str, str]] = ()  # a name and a line of facts above each figure
    table: Table | None = None
    wide: bool = False
    script: str = ""  # the behaviour in assets/ that drives the figures
    script_data: Callable[[], object] | None = None  # only a page needs it

    def standalone(self) -> Spec:
        """One figure with its own title and theme, for a notebook."""
        whole = _side_by_side(self.figures, self.headings) if len(self.figures) > 1 else self.figures[0]
        layout = whole["layout"] | {
            "template": TEMPLATE,
            "title": {"text": text(self.title), "x": 0.01, "y": 1, "yanchor": "top", "pad": {"t": 14}},
            "height": whole["layout"]["height"] + 80,
            "margin": {"t": 110},
        }
        return {"data": whole["data"], "layout": layout}


@dataclass(frozen=True, kw_only=True)
class Report:
    result: Result
    title: str
    subtitle: str = ""
    verdicts: Sequence[tuple[str, str]] = ()  # a sentence, and what qualifies it
    tiles: Sequence[Tile] = ()
    caveats: Sequence[Caveat] = ()
    swept: Mapping[str, list[Any]] = field(default_factory=dict)  # options that only a study file can give
    sections: dict[str, list[Card]]

    @property
    def cards(self) -> list[Card]:
        return [card for cards in self.sections.values() for card in cards]


def _side_by_side(figures: Sequence[Spec], headings: Sequence[tuple[str, str]]) -> Spec:
    data: list[Spec] = []
    layout: Spec = {"annotations": [], "showlegend": False}
    for at, (each, (name, _)) in enumerate(zip(figures, headings, strict=True)):
        own, number = each["layout"], str(at + 1) if at else ""
        span = [(at + 0.06) / len(figures), (at + 0.94) / len(figures)]
        if "scene" in own:
            layout[f"scene{number}"] = own["scene"] | {"domain": {"x": span}}
            place = {"scene": f"scene{number}"}
        else:
            layout[f"xaxis{number}"] = own["xaxis"] | {"domain": span, "anchor": f"y{number}"}
            layout[f"yaxis{number}"] = own["yaxis"] | {"anchor": f"x{number}"}
            place = {"xaxis": f"x{number}", "yaxis": f"y{number}"}
        data += [trace | place for trace in each["data"]]
        above = {"x": sum(span) / 2, "y": 1, "xref": "paper", "yref": "paper", "xanchor": "center"}
        layout["annotations"].append({"text": f"<b>{text(name)}</b>", "showarrow": False, **above})
        layout |= {key: own[key] for key in ("height", "barmode", "uniformtext") if key in own}
    menus = [menu for each in figures for menu in each["layout"].get("updatemenus", ())]
    if menus:
        buttons = [
            twins[0] | {"args": [_joined([twin["args"][0] for twin in twins])]}
            for twins in zip(*(menu["buttons"] for menu in menus), strict=True)
        ]
        layout["updatemenus"] = [menus[0] | {"buttons": buttons}]
    return {"data": data, "layout": layout}


def _joined(styles: list[Spec]) -> Spec:
    return {key: [value for style in styles for value in style[key]] for key in styles[0]}
