"""Horizontal bars, which most breakdowns are."""

from collections.abc import Callable, Mapping, Sequence

from railnet.text import percent
from railnet.views import theme
from railnet.views.theme import Spec

Units = Sequence[tuple[str, float]]


def stacked(
    rows: Sequence[tuple[str, Mapping[str, float]]],
    quantity: str,
    units: Units,
    spell: Callable[[float], str],
    limit: tuple[str, float] | None = None,
) -> Spec:
    """One bar a row, split into parts, with its total at the end. `limit` is a named line to stay under."""
    totals = [sum(parts.values()) for _, parts in rows]
    largest = max(*totals, limit[1] if limit else 0)
    unit, scale = theme.unit_for(largest, units)
    names = list(dict.fromkeys(name for _, parts in rows for name in parts))
    places = list(range(len(rows)))
    data: list[Spec] = []
    for name, fill in zip(names, theme.colours(names), strict=True):
        sizes = [parts.get(name, 0.0) for _, parts in rows]
        if not any(sizes):
            continue
        shares = [size / (total or 1) for size, total in zip(sizes, totals, strict=True)]
        data.append(
            {
                "type": "bar",
                "orientation": "h",
                "name": theme.label(theme.long_name(name), 30),
                "x": [size / scale for size in sizes],
                "y": places,
                "width": 0.62,
                "marker": {"color": fill, "line": {"color": "white", "width": 0.5}},
                "text": [percent(share, 0) for share in shares],
                "textposition": "inside",
                "textangle": 0,
                "insidetextanchor": "middle",
                "textfont": {"color": theme.ink_on(fill), "size": 11},
                "hoverinfo": "text",
                "hovertext": [
                    theme.hover(row, f"{theme.long_name(name)}: {spell(size)} ({percent(share)})")
                    for (row, _), size, share in zip(rows, sizes, shares, strict=True)
                ],
            }
        )
    # A total that would be written over the limit goes beyond it.
    ends = [limit[1] if limit and 0.75 * limit[1] < total < limit[1] else total for total in totals]
    data.append(_ends([end / scale for end in ends], list(map(spell, totals))))
    if limit:
        data.append(_limit_line(limit[0], limit[1] / scale, len(rows)))
    return _figure(data, [name for name, _ in rows], f"{quantity} ({unit})", largest / scale)


def plain(
    sizes: Sequence[tuple[str, float]], quantity: str, units: Units, spell: Callable[[float], str]
) -> Spec:
    """One bar a name, with its value at the end."""
    names, values = [name for name, _ in sizes], [size for _, size in sizes]
    unit, scale = theme.unit_for(max(values), units)
    lengths, spelled = [size / scale for size in values], list(map(spell, values))
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": lengths,
        "y": list(range(len(names))),
        "width": 0.62,
        "marker": {"color": theme.BLUE},
        "showlegend": False,
        "hoverinfo": "text",
        "hovertext": list(map(theme.hover, names, spelled)),
    }
    return _figure([bars, _ends(lengths, spelled)], names, f"{quantity} ({unit})", max(lengths))


def _limit_line(name: str, x: float, rows: int) -> Spec:
    return {
        "type": "scatter",
        "mode": "lines",
        "name": theme.text(name),
        "x": [x, x],
        "y": [-0.5, rows - 0.5],
        "line": {"color": theme.INK, "width": 1.5, "dash": "dash"},
        "hoverinfo": "skip",
    }


def _ends(lengths: list[float], spelled: list[str]) -> Spec:
    return {
        "type": "scatter",
        "mode": "text",
        "x": lengths,
        "y": list(range(len(lengths))),
        "text": [f"  <b>{theme.text(each)}</b>" for each in spelled],
        "textposition": "middle right",
        "meta": spelled,
        "cliponaxis": False,
        "showlegend": False,
        "hoverinfo": "skip",
    }


def _figure(data: list[Spec], names: list[str], title: str, longest: float) -> Spec:
    rows = theme.rows_axis(names, 26)
    tall = len(names) < 5 or any(tick.count("<br>") > 1 for tick in rows["ticktext"])
    legend_rows = -(-sum("name" in trace for trace in data) // 3)
    return theme.figure(
        data,
        90 + 20 * legend_rows + (50 if tall else 36) * len(names),
        barmode="stack",
        uniformtext={"minsize": 11, "mode": "hide"},
        xaxis=theme.axis(title, range=[0, 1.01 * longest or 1]),
        margin={
            "r": 7
            * max(len(plain) for trace in data if trace.get("mode") == "text" for plain in trace["meta"])
            + 16
        },
        yaxis=rows,
    )
