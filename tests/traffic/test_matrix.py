import numpy as np
import pytest
import scipy.sparse

from traffic import statistics
from traffic.errors import InputError
from traffic.matrix import TrafficMatrix
from traffic.output import whole_file, write_csv
from traffic.parts import Block


def mixed_matrix(seed, gpus=24):
    """Overlapping blocks and pairs, beside the same traffic added up by loops."""
    rng = np.random.default_rng(seed)
    dense, parts = np.zeros((gpus, gpus)), []
    for _ in range(4):
        size, rows = rng.choice([2, 3, 6, 12]), rng.integers(1, 3)
        order = rng.permutation(gpus) if rng.random() < 0.5 else np.arange(gpus)
        block = Block(order[: size * rows].reshape(rows, size), rng.integers(1, 4, rows) * 0.1, "ep")
        parts.append(block)
        for group, amount in zip(block.groups, block.bytes, strict=True):
            dense[np.ix_(group, group)] += amount
    src, dst, size = rng.integers(gpus, size=30), rng.integers(gpus, size=30), rng.random(30)
    np.add.at(dense, (src, dst), size)
    np.fill_diagonal(dense, 0)
    return TrafficMatrix(gpus, tuple(parts)) + TrafficMatrix.from_pairs(src, dst, size, gpus), dense


@pytest.mark.parametrize("seed", range(40))
def test_statistics_of_overlapping_blocks_equal_a_dense_count(seed, monkeypatch):
    monkeypatch.setattr(statistics, "_EXPAND_UP_TO", 0)
    matrix, dense = mixed_matrix(seed)
    summary = matrix.statistics(hb_size=4, rails=2)
    busy = np.sort(dense[dense > 0])[::-1]
    assert np.repeat(summary.pair_bytes, summary.pair_counts) == pytest.approx(busy)
    assert summary.pairs_carrying(0.9) == np.searchsorted(np.cumsum(busy), 0.9 * busy.sum()) + 1
    src, dst = np.indices(dense.shape)
    hb, rail = src // 4 == dst // 4, src % 2 == dst % 2
    assert summary.bytes_by_place == pytest.approx(
        {"hb": dense[hb].sum(), "same_rail": dense[~hb & rail].sum(), "cross_rail": dense[~hb & ~rail].sum()}
    )
    assert matrix.to_numpy() == pytest.approx(dense)
    cells = statistics.aggregate(matrix, np.arange(24) // 6, 4)
    assert cells == pytest.approx(dense.reshape(4, 6, 4, 6).sum(axis=(1, 3)))


def test_all_to_all_stays_one_block():
    summary = TrafficMatrix.all_to_all(131_072, 10).statistics()
    assert summary.pairs_active == summary.pairs_total == 131_072 * 131_071
    assert summary.bytes_by_place["hb"] == 131_072 * 7 * 10
    with pytest.raises(InputError, match="50,000,000"):
        TrafficMatrix.all_to_all(131_072, 10).to_scipy()


def test_arithmetic_and_conversions():
    matrix, dense = mixed_matrix(0)
    assert sum([matrix, 2 * matrix, matrix / 2]).to_numpy() == pytest.approx(3.5 * dense)
    assert TrafficMatrix.from_numpy(dense).to_scipy().toarray() == pytest.approx(dense)
    assert TrafficMatrix.from_scipy(scipy.sparse.csr_array(dense)).to_numpy() == pytest.approx(dense)
    assert (matrix * 0).statistics().pairs_active == 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: TrafficMatrix.from_pairs([0], [1], [np.nan]), "nan from GPU 0 to GPU 1"),
        (lambda: TrafficMatrix.from_pairs([0], [1], [-1]), "not negative"),
        (lambda: TrafficMatrix.from_pairs([0], [4], [1], gpus=4), "dst is 4"),
        (lambda: TrafficMatrix.from_pairs([0.5], [1], [1]), "whole numbers"),
        (lambda: TrafficMatrix.from_pairs([0, 1], [1, 2, 3], [1]), "one length"),
        (lambda: TrafficMatrix.from_numpy(np.ones((2, 3))), "square"),
        (lambda: TrafficMatrix(2) + TrafficMatrix(3), "2 and 3 GPUs"),
        (lambda: TrafficMatrix.all_to_all(4, 1) * -1, "factor"),
    ],
)
def test_bad_matrices_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "kept.txt"
    path.write_text("old")

    def fail_midway():
        with whole_file(path) as temporary:
            temporary.write_text("half")
            raise KeyError

    with pytest.raises(KeyError):
        fail_midway()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept.txt", "old")]


def test_formulas_stay_text_in_csv(tmp_path):
    write_csv(tmp_path / "a.csv", ["name", "value"], [["=1+1", -2]])
    assert (tmp_path / "a.csv").read_text() == "name,value\n'=1+1,-2\n"
