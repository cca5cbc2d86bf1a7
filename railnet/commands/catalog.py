"""`railnet catalog`: the parts, models and presets that are known."""

from dataclasses import dataclass
from typing import Any

from railnet.catalogs import Catalog, load_catalog
from railnet.design.machine import split_constants
from railnet.fabrics import KINDS
from railnet.options.study import Study
from railnet.result import Result
from railnet.text import paragraph, sections, table
from routing.options import POLICIES
from trainsim.llm.stacks import stacks
from trainsim.models import load_model, model_names, model_source
from trainsim.workloads import WORKLOADS

_COLUMNS = {
    "accelerators": ("memory_gb", "hb_size", "host_size", "hb_gbps", "nic_gbps", "power_w", "usd"),
    "switches": ("ports", "port_gbps", "breakout", "power_w", "usd"),
    "optics": ("medium", "gbps", "reach_m", "cable_usd", "module_usd", "module_w"),
    "models": ("parameters", "layers", "hidden", "seq_len"),
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CatalogResult(Result):
    command = "catalog"
    known: Catalog

    def answer(self) -> dict[str, Any]:
        known = self.known
        entries = {
            "accelerators": known.accelerators,
            "switches": known.switches,
            "optics": known.optics,
            "prices": known.price_sets,
            "presets": known.presets,
        }
        models = [
            {
                "name": name,
                **{key: getattr(load_model(name), key) for key in _COLUMNS["models"]},
                "source": model_source(name),
            }
            for name in model_names()
        ]
        return {
            **{section: [entry.model_dump() for entry in each.values()] for section, each in entries.items()},
            "failures": known.failures.model_dump(),
            "models": models,
            "fabrics": list(KINDS),
            "workloads": list(WORKLOADS),
            "policies": list(POLICIES),
            "stacks": list(stacks()),
        }

    def __str__(self) -> str:
        found = self.answer()
        tables = [
            table(
                (section.capitalize(), *keys),
                [(entry["name"], *(_cell(entry, key) for key in keys)) for entry in found[section]],
            )
            for section, keys in _COLUMNS.items()
        ]
        presets = table(
            ("Presets", ""), [(entry["name"], entry["description"]) for entry in found["presets"]], left=2
        )
        found["prices"] = [entry["name"] for entry in found["prices"]]
        names = ("fabrics", "workloads", "policies", "stacks", "prices")
        lists = "\n".join(
            paragraph(", ".join(found[name]), f"{name.capitalize() + ':':<11}") for name in names
        )
        return sections(
            *tables, presets, lists, "* marks an assumption. --json gives every figure, with its source."
        )


def _cell(entry: dict[str, Any], key: str) -> str:
    value, assumed = entry[key], not entry["source"] or key in entry.get("assumed", ())
    return (value if isinstance(value, str) else f"{value:,.15g}") + ("*" if assumed else " ")


def run(study: Study) -> CatalogResult:
    known = load_catalog(study.catalog)
    split_constants(known, study.catalog)
    return CatalogResult(study=study, known=known)
