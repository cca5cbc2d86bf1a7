import json
import re

import pytest

from tests.support import shared
from traffic.errors import InputError
from trainsim.nccl_logs import read_log

SIZES, TIMES_US = (4096, 2**20, 2**30), (21.5, 88.25, 12500.0)
# Name, reduction, root, bus factor on four GPUs, whether count is one rank's, and the in-place check.
PROGRAMS = {
    "all_reduce": ("all_reduce", "sum", -1, 1.5, False, "0"),
    "all_gather": ("all_gather", "none", -1, 0.75, True, "0"),
    "reduce_scatter": ("reduce_scatter", "sum", -1, 0.75, True, "0"),
    "all_to_all": ("alltoall", "none", -1, 0.75, True, "N/A"),
    "shift": ("sendrecv", "sum", -1, 1, False, "N/A"),
    "broadcast": ("broadcast", "none", 0, 1, False, "0"),
    "reduce": ("reduce", "sum", 0, 1, False, "0"),
}


def log_text(op="all_reduce", extra=""):
    """Two hosts of two GPUs. Results are on lines 10 to 12."""
    name, redop, root, factor, sharded, check = PROGRAMS[op]
    lines = [f"# Collective test starting: {name}_perf", "# nThread 1 nGpus 1 minBytes 0", "# Using devices"]
    lines += [
        f"#  Rank {r} Group 0 Pid 7{r} on box{r // 2} device {r % 2} [0x1{r}] Toy GPU" for r in range(4)
    ]
    lines += ["# size count type redop root time algbw busbw #wrong time algbw busbw #wrong"]
    for size, time in ((0, 1.5), *zip(SIZES, TIMES_US, strict=True)):
        halves = [f"{t:.2f} {size / t / 1e3:.2f} {size / t / 1e3 * factor:.2f}" for t in (time, 2 * time)]
        count = size // (16 if sharded else 4)
        lines += [f"  {size} {count} float {redop} {root} {halves[0]} 0{extra} {halves[1]} {check}{extra}"]
    return "\n".join([*lines, "# Out of bounds values : 0 OK", f"# Collective test concluded: {name}_perf\n"])


def unnamed(text):
    return re.sub(".*Collective test.*", "#", text)


@pytest.fixture
def read(tmp_path):
    def read(text, name="run.log"):
        (tmp_path / name).write_text(text)
        return read_log(tmp_path / name)

    return read


def check(samples, op="all_reduce"):
    shapes = {(s.op, s.gpus, s.gpus_per_host, s.groups, s.device) for s in samples}
    assert shapes == {(op, 4, 2, 1, "Toy GPU")}
    assert tuple(sample.bytes for sample in samples) == SIZES
    assert [sample.time_s * 1e6 for sample in samples] == pytest.approx(TIMES_US, rel=0.005)


@pytest.mark.parametrize("edit", [str, unnamed])
def test_every_collective_in_one_file_with_or_without_names(read, edit):
    samples, warnings = read(edit("".join(map(log_text, PROGRAMS))))
    assert warnings == ()
    assert [sample.line for sample in samples[:4]] == [10, 11, 12, 24]
    for index, op in enumerate(PROGRAMS):
        check(samples[3 * index : 3 * index + 3], op)


VARIANTS = {
    "no root": lambda text: text.replace(" -1 ", " ").replace(" root", "").replace("Group 0 ", ""),
    "no root, heading kept": lambda text: text.replace(" -1 ", " "),
    "tags": lambda text: re.sub("(?m)^|(?<= -1)", "[1,0]<stdout>:", text),
    "srun labels": lambda text: re.sub("(?m)^", " 0: ", text),
    "debug lines": lambda text: text.replace("\n", "\nbox0:70:71 [0] NCCL INFO 4 8 float x\n"),
    "debug inside rows": lambda text: text.replace(
        " -1 ", " -1box1:7:8 [1] NCCL INFO a\nbox0:7:8 [0] NCCL INFO b\n "
    ),
    "scientific": lambda text: text.replace("12500.00", "1.25e+04"),
    "timestamps": lambda text: re.sub(r"(?m)^(  \d.*)", r"\1  2031-02-03 04:05:06", text),
    "per-iteration columns": lambda _: log_text(extra=" 1.00 2.00 3.00 4.00"),
    "cputime": lambda text: text.replace(" time", " cputime").replace("12500.00", "9.50"),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("edit", [str, unnamed])
def test_variants(read, variant, edit):
    samples, warnings = read(edit(VARIANTS[variant](log_text())))
    check(samples)
    assert warnings == ()


def test_all_gather_and_all_to_all_can_be_ambiguous(read):
    text = re.sub(r"(?m)(\.\d\d) 0\b(?!\.)", r"\1 N/A", unnamed(log_text("all_to_all")))
    samples, (warning,) = read(text)
    check(samples, "unknown")
    assert "line 10: this test has no name and could be all_gather or all_to_all" in warning
    check(read(text, "alltoall-2n.log")[0], "all_to_all")
    check(read(f"$ mpirun -np 4 build/all_gather_perf\n{text}")[0], "all_gather")
    check(read(text.replace(" none -1", "").replace(" root", ""))[0], "all_to_all")


def test_groups_run_side_by_side(read):
    text = re.sub(r"(Rank [13]) Group 0", r"\1 Group 1", log_text("shift"))
    assert {(s.gpus, s.gpus_per_host, s.groups) for s in read(text)[0]} == {(2, 1, 2)}


def json_report():
    devices = [
        {"rank": r, "group": 0, "hostname": f"box{r // 2}", "device_info": "Toy GPU"} for r in range(4)
    ]
    results = [
        {"size": size, "count": size // 4, "redop": "sum", "root": "    -1"}
        | {"out_of_place": {"time": time, "alg_bw": size / time / 1e3, "bus_bw": 1.5 * size / time / 1e3}}
        for size, time in zip(SIZES, TIMES_US, strict=True)
    ]
    return json.dumps({"args": ["./all_reduce_perf"], "config": {"devices": devices}, "results": results})


def test_json(read):
    check(read(json_report())[0])


@pytest.mark.parametrize(
    ("old", "new", "count", "warning"),
    [
        ("0 OK", "3 FAILED", 3, "line 13: the test reports wrong values"),
        (" 88.25 ", " 88.\n", 2, "line 11.*: a result row is cut short"),
        (" 88.25 ", " 188.25 ", 3, "line 11: algbw is not size / time"),
        ("#  Rank 3", "#", 3, "a rank may be missing"),
    ],
)
def test_warnings(read, old, new, count, warning):
    samples, warnings = read(log_text().replace(old, new))
    assert len(samples) == count
    assert re.search(warning, warnings[-1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hello", "no result row"),
        ('{"a": 1}', "not an nccl-tests report"),
        (log_text().replace("Rank 1", ""), "line 10: no '# Rank 1"),
    ],
    ids=range(3),
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=rf"run\.log.*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("name", "gpus", "per_host", "busbw"),
    [
        ("h100-10node-80gpu-5tests", 80, 8, (320.54, 324.29, 323.40, 50.38, 15.22)),
        ("h100-10node-10gpu-5tests", 10, 1, (48.89, 48.15, 48.84, 44.66, 24.86)),
        ("h100-1node-8gpu", 8, 8, (482.27, 361.86, 364.76, 348.03, 367.25)),
        ("a100-1node-allreduce-oldformat", 8, 8, (235.26, 0, 0, 0, 0)),
        ("a100-1node-alltoall-oldformat", 8, 8, (0, 0, 0, 224.31, 0)),
    ],
)
def test_real_logs(read, name, gpus, per_host, busbw):
    text = shared("samples", "nccl-tests", f"nccl-{name}.log").read_text()
    samples, warnings = read(text)
    assert (samples, warnings) == read(unnamed(text)) == (samples, ())
    assert len(samples) == len(re.findall(r"(?m)^ *[1-9]\d* ", text))
    assert {(sample.gpus, sample.gpus_per_host) for sample in samples} == {(gpus, per_host)}
    share = (gpus - 1) / gpus
    factors = {
        "all_reduce": 2 * share,
        "all_gather": share,
        "reduce_scatter": share,
        "all_to_all": share,
        "shift": 1,
    }
    largest = {s.op: s.bytes / s.time_s / 1e9 * factors[s.op] for s in samples}
    assert [largest.get(op, 0) for op in factors] == pytest.approx(busbw, abs=0.011)
