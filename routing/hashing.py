"""Order-free 64-bit hashes, used to find symmetry. Sums and products wrap around."""

import numpy as np
from numpy.typing import NDArray

from traffic.arrays import Floats, Ints

Hashes = NDArray[np.uint64]


def mix(values: Ints | Hashes, salt: int) -> Hashes:
    """An odd pseudo-random number for each value; odd, so that products lose no bits."""
    bits = (values.astype(np.uint64) + np.uint64(salt * 0x9E3779B97F4A7C15 % 2**64)) * np.uint64(
        0xBF58476D1CE4E5B9
    )
    bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    mixed: Hashes = (bits ^ (bits >> np.uint64(32))) | np.uint64(1)
    return mixed


def mix_amounts(amounts: Floats, salt: int) -> Hashes:
    """Hash to 12 significant digits, so that rounding in a sum does not hide a symmetry."""
    return mix((np.ascontiguousarray(amounts).view(np.uint64) + np.uint64(2048)) >> np.uint64(12), salt)


def add_by(index: Ints, hashes: Hashes, size: int) -> Hashes:
    total = np.zeros(size, dtype=np.uint64)
    np.add.at(total, index, hashes)
    return total
