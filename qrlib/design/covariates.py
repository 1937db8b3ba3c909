"""Where each covariate lies, which is all that a plot needs to know of the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from qrlib.storage import Storable

# A number that a formula cuts into groups, as in C(age // 10), has a range, not labels.
_MOST_NUMBERS_AS_LABELS = 200


@dataclass(frozen=True, eq=False)
class Covariate(Storable, stored_as="covariate"):
    """The values that a column takes, and a typical one.

    Attributes
    ----------
    values : list
        Its labels in order; or, for a number, the least and the greatest.
    is_label : bool
    typical : number or label
        The median of a number; the commonest value of a label or an indicator.

    Examples
    --------
    >>> Covariate.of(pd.Series([1.0, 5.0, 2.0]), is_label=False).grid(3)
    array([1., 3., 5.])
    """

    values: list[Any]
    is_label: bool
    typical: Any
    _stored = ("values", "is_label", "typical")

    @staticmethod
    def of(column: pd.Series, is_label: bool, is_cut: bool = False) -> "Covariate":
        """Describe a column without gaps; `is_cut` if code makes groups of it."""
        distinct = column.drop_duplicates()
        if column.dtype.kind not in "iuf":
            is_label = True
        elif is_cut and len(distinct) > _MOST_NUMBERS_AS_LABELS:
            is_label = False
        by_count = is_label or is_cut or len(distinct) <= 2
        typical = column.mode().iloc[0] if by_count else column.median()
        if is_label:
            return Covariate(distinct.sort_values().tolist(), True, typical)
        return Covariate([float(distinct.min()), float(distinct.max())], False, typical)

    def grid(self, size: int) -> Any:
        """Return every label, or `size` numbers that span the range."""
        if self.is_label:
            return pd.Series(self.values).array
        return np.linspace(self.values[0], self.values[1], size)
