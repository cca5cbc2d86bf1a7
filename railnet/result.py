"""What every command returns."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from railnet.options.commands import COMMANDS
from railnet.options.reading import command_line, plain
from railnet.options.study import OUTPUT, Study, names_in

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

SCHEMA_VERSION = 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(ABC):
    """`str()` is what the command prints and `to_dict()` its JSON. Each JSON key is also an attribute."""

    command: ClassVar[str]
    study: Study

    @abstractmethod
    def answer(self) -> dict[str, Any]:
        """The command's own JSON keys. A value may hold other results."""

    @abstractmethod
    def __str__(self) -> str: ...

    def resolved(self) -> Mapping[str, Any]:
        """The values that defaults, presets and searches gave to options."""
        return {}

    def notes(self) -> tuple[str, ...]:
        return ()

    @property
    def inputs(self) -> dict[str, Any]:
        found = {**self.resolved(), **self.study.given()}
        return {name: plain(value) for name, value in found.items() if name not in names_in(OUTPUT)}

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(self.notes()))

    @property
    def command_line(self) -> str:
        return command_line(self.command, self.study, COMMANDS[self.command].positional)

    def to_dict(self) -> dict[str, Any]:
        whole = {
            "schema_version": SCHEMA_VERSION,
            "inputs": self.inputs,
            **self._answer,
            "warnings": self.warnings,
        }
        return {name: _as_json(value) for name, value in whole.items()}

    def figures(self) -> "dict[str, Figure]":
        """The Plotly views of this result, by name."""
        from railnet.views import figures

        return figures(self)

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """One file that works offline."""
        from railnet.views import write_html

        write_html(self, path)

    @cached_property
    def _answer(self) -> dict[str, Any]:
        return self.answer()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(type(self), name):
            return object.__getattribute__(self, name)  # raises what the property raised
        if name not in self._answer:
            raise AttributeError(
                f"a {self.command} result has no {name!r}. It has: {', '.join(self._answer)}."
            )
        return self._answer[name]

    def __repr__(self) -> str:
        return str(self)


def _as_json(value: Any) -> Any:
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {str(name): _as_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
