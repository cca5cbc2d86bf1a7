"""Files that users bring, and matrix files that they take away.

The matrix formats load late, so that reading a study or a model needs no NumPy.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from traffic.matrix import TrafficMatrix


def read_matrix(
    path: str | os.PathLike[str], gpus: int | None = None
) -> "tuple[TrafficMatrix, tuple[str, ...]]":
    """The matrix in a table, NPY, NPZ or Matrix Market file, and any warnings.

    `gpus` defaults to the file's own size, or to its highest GPU number plus 1.
    """
    from traffic.files.formats import read

    return read(Path(path), gpus)


def write_matrix(matrix: "TrafficMatrix", path: str | os.PathLike[str]) -> None:
    """Write .csv, .npz, .mtx or .cm, by the suffix. htsim has no HB domains, so relay its flows first."""
    from traffic.files.formats import write

    write(matrix, Path(path))
