"""Files as released versions stored them. They never change: a new format gets a new folder beside them."""

import pytest

import railnet
from railnet.sweeping.journal import Journal
from tests.support import ROOT

V1 = ROOT / "tests" / "released" / "v1"


def test_a_study_and_its_catalog():
    clos, rails = railnet.compare(study=V1 / "study.toml").fabrics
    assert (clos.inputs["dp"], rails.name, rails.inputs["radix"]) == (8, "narrow", 16)
    assert clos.ownership["gpus_usd"] == 64 * 25_000


@pytest.mark.parametrize("suffix", ["npz", "csv", "mtx"])
def test_a_matrix(suffix):
    matrix = railnet.TrafficMatrix.read(V1 / f"matrix.{suffix}")
    assert matrix.to_numpy().tolist() == [
        [0, 15, 10, 10],
        [10, 0, 10, 10],
        [10, 10, 0, 10],
        [10, 10, 17.5, 0],
    ]
    assert suffix == "mtx" or matrix.bytes_by_kind == {"ep": 120, "pp": 12.5}


def test_a_sweeps_journal(tmp_path):
    (tmp_path / "journal.jsonl").write_bytes((V1 / "journal.jsonl").read_bytes())
    assert {point["fabric"]: point["links"] for point in Journal(tmp_path).done.values()} == {
        "rail-optimized": 64,
        "rail-only": 64,
    }
