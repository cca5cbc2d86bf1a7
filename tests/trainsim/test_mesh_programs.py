"""Mesh-TensorFlow's rules, against its paper's cost table and against slicing real arrays."""

import itertools
import math

import numpy as np
import pytest

import railnet
from railnet import InputError, Mesh, NoAnswerError, Program

B, IO, H = 1024, 512, 4096
TWO_LAYERS = """
    h[batch hidden] = x[batch io] * w[io hidden]
    a = relu(h)  # a comment
    y[batch io] = a * v[hidden io]
"""


def two_layers(batch=B, io=IO, hidden=H):
    return Program(TWO_LAYERS, sizes={"batch": batch, "io": io, "hidden": hidden}, weights=["w", "v"])


@pytest.fixture(scope="module")
def server():
    return railnet.fabric(gpus=8)


@pytest.mark.parametrize(
    ("axes", "layout", "reduced"),
    [
        ({"n": 8}, {}, 0),
        ({"n": 8}, {"batch": "n"}, 4_194_304),
        ({"n": 8}, {"hidden": "n"}, 1_048_576),
        ({"r": 2, "c": 4}, {"batch": "r", "hidden": "c"}, 1_572_864),
        ({"r": 2, "c": 2, "p": 2}, {"batch": "r", "hidden": "c", "io": "p"}, 3_407_872),
    ],
)
def test_the_two_layer_cost_table(axes, layout, reduced):
    laid = two_layers().lay_out(Mesh(**axes), layout)
    b, i, h = (size / axes.get(layout.get(dim), 1) for dim, size in (("batch", B), ("io", IO), ("hidden", H)))
    assert laid.flops == 2 * 6 * b * i * h
    assert sum(each.elements for each in laid.collectives) == reduced
    assert {each.op for each in laid.collectives} <= {"all_reduce"}
    assert laid.memory_bytes == 2 * (b * i + 2 * b * h + 4 * i * h)


def test_each_term_is_reduced_over_its_own_axis():
    laid = two_layers().lay_out(Mesh(r=2, c=2, p=2), {"batch": "r", "hidden": "c", "io": "p"})
    found = {each.tensor: each.axes for each in laid.collectives}
    assert found == {"w": ("r",), "v": ("r",), "x": ("c",), "y": ("c",), "h": ("p",), "a": ("p",)}


def test_traffic_follows_the_mesh_with_its_last_axis_fastest(server):
    matrix = two_layers().lay_out(Mesh(r=2, c=4), {"batch": "r", "hidden": "c"}).traffic(server)
    rows, columns = matrix.only("r").to_numpy(), matrix.only("c").to_numpy()
    assert rows[1, 5] == rows[1].sum() == 2 * (2 * IO * H / 4)
    assert columns[:4, 4:].sum() == 0
    assert columns[2].sum() == 2 * 3 / 4 * 2 * (2 * B * IO / 2)


def held(shape, split_dim, processor, count):
    elements = np.arange(math.prod(shape)).reshape(shape)
    return set((elements if split_dim is None else np.split(elements, count, split_dim)[processor]).flat)


@pytest.mark.parametrize("target", [(4, 8, 4), (32, 4), (4, 32), (8, 16)])
def test_a_reshape_communicates_just_when_a_processor_lacks_elements(target):
    source = (4, 8, 4)
    old, new = (dict(zip(names, shape, strict=False)) for names, shape in (("abc", source), ("xyz", target)))
    program = Program(f"t[{' '.join(new)}] = reshape(s[a b c])", sizes=old | new)
    for before, after in itertools.product([None, *range(3)], [None, *range(len(target))]):
        layout = {names[at]: "n" for names, at in (("abc", before), ("xyz", after)) if at is not None}
        ops = [each.op for each in program.lay_out(Mesh(n=2), layout).collectives if each.during == "forward"]
        lacks = any(held(target, after, at, 2) - held(source, before, at, 2) for at in range(2))
        assert ops == ([] if not lacks else ["all_gather"] if after is None else ["all_to_all"])


def test_a_reshape_slices_then_exchanges_then_gathers():
    program = Program("t[e f g h] = reshape(s[a b c d])", sizes=dict.fromkeys("abcdefgh", 8))
    laid = program.lay_out(Mesh(p=2, q=2, r=2), {"a": "p", "f": "p", "c": "q", "h": "r"})
    forward = [(each.op, each.axes, each.elements) for each in laid.collectives if each.during == "forward"]
    assert forward == [("all_to_all", ("p",), 8**4 / 8), ("all_gather", ("q",), 8**4 / 4)]


def test_slicing_a_partial_sum_is_a_reduce_scatter():
    program = Program(
        "y[b o] = x[b i] * w[i o]\nz[part o] = reshape(y)", sizes=dict.fromkeys(["b", "i", "o", "part"], 8)
    )
    found = [
        (each.op, each.during) for each in program.lay_out(Mesh(n=4), {"i": "n", "part": "n"}).collectives
    ]
    assert found == [("reduce_scatter", "forward"), ("all_gather", "backward")]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"batch": "n", "io": "n"}, "batch and io on the axis n"),
        ({"batch": "n", "hidden": "n"}, "batch and hidden"),
        ({"batch": ("n", "m")}, "one axis"),
        ({"batch": "m"}, "1,024, which the 3 processors"),
        ({"bach": "n"}, "Did you mean 'batch'"),
        ({"batch": "z"}, "unknown axis"),
    ],
)
def test_illegal_layouts(layout, message):
    with pytest.raises(InputError, match=message):
        two_layers().lay_out(Mesh(n=2, m=3), layout)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no steps"),
        ("y[a] x[a]", "line 1"),
        ("y[a] = x * w[a]", "without dims"),
        ("y[a] = x[a] * w[a] * v[a]", "two operands"),
        ("y[b] = x[a] * w[a]", "neither operand"),
        ("y = f(x[a a])", "repeats"),
        ("y = f(x[a])\nz = f(x[b])", "line 2.*was x"),
        ("y = f(x[a])\ny = f(x)", "already in use"),
        ("y[b] = reshape(x[a])", "2 elements"),
        ("y = f(x[c])", "c without a size"),
    ],
)
def test_malformed_programs(text, message):
    with pytest.raises(InputError, match=message):
        Program(text, sizes={"a": 2, "b": 3})


def test_the_best_layout_splits_the_large_dim(server):
    mesh = Mesh(n=8)
    assert two_layers(batch=2**18, hidden=512).best_layout(mesh, server).layout == {"batch": "n"}
    assert two_layers(batch=512, hidden=2**18).best_layout(mesh, server).layout == {"hidden": "n"}


def test_the_best_layout_is_the_best_of_all(server):
    program, mesh = two_layers(8192, 4096, 16384), Mesh(r=2, c=4)
    times_s = []
    for axes in itertools.product([None, "r", "c"], repeat=3):
        layout = {dim: axis for dim, axis in zip(program.sizes, axes, strict=True) if axis}
        if len(set(layout.values())) == len(layout):
            times_s.append(program.lay_out(mesh, layout).estimate(server).iteration_s)
    assert program.best_layout(mesh, server).estimate(server).iteration_s == pytest.approx(min(times_s))


def test_nothing_fits(server):
    with pytest.raises(NoAnswerError, match="leanest"):
        two_layers(io=2**19, hidden=2**19).best_layout(Mesh(n=8), server)
