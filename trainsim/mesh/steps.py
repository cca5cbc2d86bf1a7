"""The text of an einsum program, read into steps.

One step a line. A tensor's dims stand in brackets where it first appears:

    h[batch hidden] = x[batch io] * w[io hidden]    # an einsum: dims missing on the left are summed out
    a = relu(h)                                     # a function; without brackets, the first input's dims
    b[rows columns] = reshape(a)
"""

import re
from dataclasses import dataclass
from functools import cached_property

from traffic.errors import InputError

EINSUM = "einsum"
# `regather` is a reshape whose result is dropped after the forward pass and made again in the backward pass.
RESHAPES = ("reshape", "regather")

_TENSOR = re.compile(r"\s*([A-Za-z_]\w*)\s*(?:\[([\w\s,]*)\])?\s*")
_CALL = re.compile(r"\s*([A-Za-z_]\w*)\s*\((.*)\)\s*")
_ARGUMENT_COMMA = re.compile(r",(?![^\[]*\])")


@dataclass(frozen=True)
class Tensor:
    name: str
    dims: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}[{' '.join(self.dims)}]"


@dataclass(frozen=True)
class Step:
    function: str
    output: Tensor
    inputs: tuple[Tensor, ...]

    @cached_property
    def dims(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(dim for tensor in (*self.inputs, self.output) for dim in tensor.dims))


def parse(text: str) -> tuple[Step, ...]:
    known: dict[str, Tensor] = {}
    steps = []
    for number, raw in enumerate(text.splitlines(), start=1):
        if line := raw.partition("#")[0].strip():
            try:
                steps.append(_step(line, known))
            except InputError as error:
                raise InputError(f"program line {number}, {line!r}: {error}") from None
    if not steps:
        raise InputError("the program has no steps. Write one a line, as in 'y[b o] = x[b i] * w[i o]'.")
    return tuple(steps)


def sources(steps: tuple[Step, ...]) -> tuple[Tensor, ...]:
    """The tensors that no step makes: inputs and weights."""
    made = {step.output for step in steps}
    return tuple(dict.fromkeys(tensor for step in steps for tensor in step.inputs if tensor not in made))


def _step(line: str, known: dict[str, Tensor]) -> Step:
    left, _, right = line.partition("=")
    if call := _CALL.fullmatch(right):
        function, operands = call[1], _ARGUMENT_COMMA.split(call[2])
    elif "*" in right:
        function, operands = EINSUM, right.split("*")
    else:
        raise InputError("a step is 'y[dims] = a * b' or 'y = function(a, ...)'.")
    if function == EINSUM and len(operands) != 2:
        raise InputError(f"an einsum takes two operands, not {len(operands)}. Use one step for each product.")
    if function in RESHAPES and len(operands) != 1:
        raise InputError(f"{function} takes one tensor, not {len(operands)}.")
    inputs = tuple(_tensor(operand, known) for operand in operands)
    if (name := left.partition("[")[0].strip()) in known:
        raise InputError(f"{name} is already in use. Give each result a new name.")
    output = _tensor(left, known, None if function == EINSUM else inputs[0].dims)
    missing = set(output.dims).difference(*(tensor.dims for tensor in inputs))
    if function == EINSUM and missing:
        raise InputError(f"{output} has the dim {min(missing)}, which neither operand has.")
    return Step(function, output, inputs)


def _tensor(text: str, known: dict[str, Tensor], default_dims: tuple[str, ...] | None = None) -> Tensor:
    match = _TENSOR.fullmatch(text)
    if not match:
        raise InputError(f"{text.strip()!r} is not a tensor. Write a name, or a name with dims as in x[b i].")
    name = match[1]
    if match[2] is not None:
        dims = tuple(match[2].replace(",", " ").split())
    elif name in known:
        dims = known[name].dims
    elif default_dims is not None:
        dims = default_dims
    else:
        raise InputError(f"{name} first appears here without dims. Give them in brackets, as in {name}[b i].")
    tensor = Tensor(name, dims)
    if len(set(dims)) < len(dims):
        raise InputError(f"{tensor} repeats a dim. Give each dim of a tensor its own name.")
    if known.setdefault(name, tensor) != tensor:
        raise InputError(f"{tensor} was {known[name]} earlier. Use reshape to change its dims.")
    return tensor
