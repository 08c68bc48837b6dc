"""Arrays of whole numbers as a stage function gets them. PuLP 4 refuses NumPy's integers in an expression."""

from typing import Any

import numpy as np


class WholeNumbers(np.ndarray):
    """An integer array whose entries and sums are Python's integers."""

    def __getitem__(self, index: Any) -> Any:
        entry = super().__getitem__(index)
        return int(entry) if isinstance(entry, np.integer) else entry

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        is_whole = array.dtype.kind in "iu"
        if array.ndim == 0:
            return int(array) if is_whole else np.asarray(array)[()]
        return array.view(WholeNumbers if is_whole else np.ndarray)
