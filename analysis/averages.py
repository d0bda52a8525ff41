"""Averages of arrays in which NaN is unknown."""

import numpy as np
from numpy.typing import NDArray


def known_mean(values: NDArray[np.floating], axis: int) -> NDArray[np.float64]:
    """NaN where nothing is known. Unlike `np.nanmean` it neither warns nor copies the array."""
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return values.sum(axis=axis, where=known, dtype=np.float64) / np.count_nonzero(known, axis=axis)
