"""Array types, and the few grouping idioms that all layers use."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]


def sum_by(index: Ints, values: Floats, size: int = 0) -> Floats:
    """Add up `values` by `index`, into at least `size` bins."""
    return np.bincount(index, weights=values, minlength=size).astype(np.float64, copy=False)


def over(amount: Floats | float, rate: Floats) -> Floats:
    """amount / rate, but 0 where the rate is 0, as a failed part's is."""
    quotient: Floats = np.divide(amount, rate, out=np.zeros(rate.shape), where=rate > 0)
    return quotient


def renumber(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct non-negative `keys` in order, and each key's position among them."""
    if keys.size and int(keys.max()) < 4 * keys.size:
        # A table beats sorting when keys are dense, as GPU and domain numbers are.
        present = np.zeros(int(keys.max()) + 1, dtype=bool)
        present[keys] = True
        return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]
    distinct, position = np.unique(keys, return_inverse=True)
    return distinct, position


def runs(counts: Ints) -> tuple[Ints, Ints]:
    """For runs of the given lengths laid end to end: each item's run, and its offset in that run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]
