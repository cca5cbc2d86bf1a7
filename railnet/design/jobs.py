"""From a study's job options to workloads, with a search for the layout where no degree is given."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, replace
from typing import Any

from railnet.design.machine import Machine
from railnet.fabrics import FabricSpec, SwitchedFabric, TorusFabric, build_fabric
from railnet.options import values
from railnet.options.study import JOB, Study
from railnet.options.values import Choice
from traffic.errors import InputError, choose, unknown_name
from trainsim import llm, nccl
from trainsim.model import Model
from trainsim.models import load_model
from trainsim.workloads import WORKLOADS, LlmTraining, Workload

LAYOUT_KEYS = (
    "tp",
    "cp",
    "ep",
    "pp",
    "dp",
    "vpp",
    "micro_batch",
    "zero",
    "recompute",
)  # what a summary of a layout shows
_TRAINING_OPTIONS = tuple(
    field.name for field in fields(llm.JobOptions) if field.name not in ("model", "gpus")
)


def has_job(study: Study) -> bool:
    return bool(study.model or study.workload or study.jobs)


def job_studies(machine: Machine) -> dict[str, Study]:
    """Each job by name, with its `gpus`. A study's job options are defaults for all of its [[jobs]]."""
    study = replace(machine.study, gpus=machine.gpus)
    found = {}
    for number, table in enumerate(study.jobs or ({},), start=1):
        own = replace(study, jobs=None, **{name: value for name, value in table.items() if name != "name"})
        name = table.get("name") or f"job {number}"
        if name in found:
            raise InputError(f"two jobs are named {name!r}, but names must differ. Rename one.")
        if not 1 <= (own.gpus or 0) <= machine.gpus:
            raise InputError(
                f"{name} has {own.gpus:,} GPUs, but the cluster has {machine.gpus:,}. Use 1 to that."
            )
        found[name] = own
    return found


def kind_of(study: Study) -> str:
    return choose("workload", (study.workload or Choice("llm-training")).kind, WORKLOADS)


def needs_search(study: Study) -> bool:
    return kind_of(study) == "llm-training" and not training_options(study).has_degrees


def training_options(study: Study) -> llm.JobOptions:
    if study.workload and study.workload.settings:
        name = study.workload.settings[0][0]
        raise InputError(
            f"llm-training was given {name}=, but it takes the job options. Use --{name} instead."
        )
    given = study.given(JOB)
    return llm.JobOptions(
        model=_model(study),
        gpus=study.gpus or 0,
        **{name: given[name] for name in _TRAINING_OPTIONS if name in given},
    )


def fixed_workload(study: Study, machine: Machine) -> Workload:
    """The workload of a study that leaves nothing to search for."""
    kind = kind_of(study)
    if kind == "llm-training":
        return training(llm.resolve(training_options(study), machine.accelerator), machine)
    build: Any = WORKLOADS[kind]
    tunable = [field.name for field in fields(build) if field.default is not MISSING]
    settings: dict[str, Any] = {"gpus": study.gpus}
    for name, value in study.workload.settings if study.workload else ():
        if name not in tunable:
            raise unknown_name(f"key of the {kind} workload", name, tunable)
        try:
            settings[name] = values.whole(value)
        except ValueError as error:
            raise InputError(f"{name} is {value!r}, but {error}. Correct it.") from None
    if any(field.name == "model" for field in fields(build)):
        settings["model"] = _model(study)
    workload: Workload = build(**settings)
    return workload


def in_effect(options: Mapping[str, Any]) -> dict[str, Any]:
    """A job's options without those that make no difference to it."""
    idle = {
        "etp": "dispatch_dtype" not in options,
        "cp_mode": options.get("cp") == 1,
        "shard_size": options.get("shard_size") == options.get("dp"),
    }
    return {name: value for name, value in options.items() if not idle.get(name)}


def ignored_options(study: Study) -> tuple[str, ...]:
    kind, given = kind_of(study), study.given(JOB)
    ignored = [name for name in _TRAINING_OPTIONS if name in given and kind != "llm-training"]
    return (f"the {kind} workload ignores {', '.join(ignored)}.",) if ignored else ()


def training(job: llm.Job, machine: Machine) -> LlmTraining:
    return LlmTraining(job=job, constants=machine.constants[1])


def search(study: Study, machine: Machine, top: int) -> llm.Plans:
    """The fastest layouts on the machine or, if that cannot be searched as it is, on a switched stand-in."""
    searched = machine if searches_exactly(study, machine) else _stand_in(machine, study.gpus or 0)
    accept: Callable[[llm.Job], bool] | None = None
    if study.stock_nccl:
        accept = lambda job: nccl.check(llm.phases(job), searched.network).runs  # noqa: E731
    return llm.search(
        training_options(study),
        searched.communicator(),
        top=top,
        accept=accept,
        constants=machine.constants[1],
    )


def searches_exactly(study: Study, machine: Machine) -> bool:
    """A direct fabric is mapped or wired anew for each layout, and a tenant's GPUs depend on the others."""
    return isinstance(machine.fabric, SwitchedFabric) and study.gpus == machine.gpus


def _stand_in(machine: Machine, gpus: int) -> Machine:
    accelerator, fabric = machine.accelerator, machine.fabric
    spec = FabricSpec(kind="rail-optimized" if fabric.spec.kind != "rail-only" else "rail-only", radix=256)
    if isinstance(fabric, TorusFabric):
        # A ring along one side of a torus has two links, one each way.
        accelerator = replace(
            accelerator, hb_size=1, host_size=1, nic_bytes_per_s=2 * fabric.link_bytes_per_s
        )
    else:
        spec = replace(spec, rails=fabric.spec.rails)
    return replace(machine.changed(fail=None, queue_pairs=0), fabric=build_fabric(spec, gpus, accelerator))


def _model(study: Study) -> Model:
    if not study.model:
        raise InputError(
            "no model was given, but this job needs one. Add --model, such as llama3-70b or a config.json."
        )
    return load_model(study.model)
