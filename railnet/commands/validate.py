"""`railnet validate`: predict measured runs."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from railnet.catalogs import Catalog, load_catalog
from railnet.design.machine import split_constants
from railnet.fabrics import FabricSpec, build_fabric
from railnet.options.study import Study
from railnet.result import Result
from railnet.text import percent, sections, table
from routing.network import Network
from traffic.units import format_seconds
from trainsim.accelerator import Accelerator
from trainsim.calibration.runs import Hardware, Run, read_runs
from trainsim.calibration.validation import Case, Validation, prepare, validate
from trainsim.communication import CommunicationConstants


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ValidateResult(Result):
    command = "validate"
    validation: Validation
    file_notes: tuple[str, ...]

    def answer(self) -> dict[str, Any]:
        return self.validation.to_dict()

    def resolved(self) -> dict[str, Any]:
        return {"fabric": ("rail-optimized",), "policy": "pxn"}

    def notes(self) -> tuple[str, ...]:
        return (*self.file_notes, *self.validation.warnings)

    def __str__(self) -> str:
        predictions = self.validation.predictions
        rows = [
            (
                each.run.id,
                each.run.grade,
                format_seconds(each.estimate.iteration_s),
                format_seconds(each.run.measured_s) if each.run.measured_s else "-",
                percent(each.error),
            )
            for each in predictions
        ]
        errors = [(each.run.grade, abs(each.error)) for each in predictions if each.error is not None]
        groups = {
            f"grade {grade}": [error for own, error in errors if own == grade]
            for grade, _ in sorted(errors)
            if grade
        }
        groups["all"] = [error for _, error in errors]
        means = [
            (name, len(group), percent(fmean(group)), percent(max(group)))
            for name, group in groups.items()
            if group
        ]
        return sections(
            table(("Run", "Grade", "Predicted", "Measured", "Error"), rows, left=2),
            table(("Runs", "Count", "Mean error", "Worst"), means) if means else "",
            ""
            if self.study.runs
            else "The shipped constants were fitted to these runs; the manual gives held-out errors.",
        )


def cases_of(
    runs: tuple[Run, ...], catalog: Catalog, constants: CommunicationConstants | None = None
) -> tuple[Case, ...]:
    """Each run on a 1:1 rail-optimized fabric of its own accelerator."""

    def machine(hardware: Hardware) -> tuple[Accelerator, Network]:
        accelerator = catalog.accelerator(
            hardware.accelerator, hb_size=hardware.hb_size, nic_gbps=hardware.nic_gbps
        )
        return accelerator, build_fabric(
            FabricSpec(kind="rail-optimized"), hardware.gpus, accelerator
        ).network()

    return prepare(runs, machine, constants)


def run(study: Study) -> ValidateResult:
    catalog = load_catalog(study.catalog)
    communication, compute = split_constants(catalog, study.catalog)
    runs, notes = read_runs(study.runs)
    return ValidateResult(
        study=study, validation=validate(cases_of(runs, catalog, communication), compute), file_notes=notes
    )
