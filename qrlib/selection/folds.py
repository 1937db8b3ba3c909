"""Split the rows into folds for cross-validation."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from qrlib.errors import InputError
from qrlib.validation import Floats, Indices, PerRow, require_integer

FOLDS = 5


def split_folds(folds: int | PerRow | None) -> tuple[int | None, dict[str, PerRow]]:
    """Return the option as a number of folds, or as an extra column of the design.

    Examples
    --------
    >>> split_folds(10), split_folds("year")
    ((10, {}), (None, {'folds': 'year'}))
    """
    if folds is None:
        return None, {}
    if isinstance(folds, int | float | np.number):
        require_integer(folds, "folds", 2)
        return int(folds), {}
    return None, {"folds": folds}


def draw_folds(keys: Sequence[Floats], count: int, *, even: bool = False) -> Indices:
    """Return each row's fold, drawn at random but the same on every call.

    Parameters
    ----------
    keys : sequence of ndarray
        The rows are first sorted by these, the last one foremost, so that the folds
        are the same in whatever order the rows come.
    count : int
        The number of folds.
    even : bool
        Whether each `count` rows in that order go to different folds, so that every
        fold has low and high values.

    Examples
    --------
    >>> y = np.array([3.0, 1.0, 2.0, 4.0])
    >>> draw_folds([y], 2).tolist() == draw_folds([y[::-1]], 2).tolist()[::-1]
    True
    """
    ranks, rng = np.lexsort(keys).argsort(), np.random.default_rng(0)
    if not even:
        return rng.permutation(len(ranks))[ranks] % count
    hands = np.tile(np.arange(count), (len(ranks) // count + 1, 1))
    return rng.permuted(hands, axis=1).ravel()[ranks]


def runs_as_folds(order: Indices, count: int, run: int) -> Indices:
    """Return folds that take turns to get `run` neighbours in this `order` of rows.

    Examples
    --------
    >>> runs_as_folds(np.arange(7), 2, run=2)
    array([0, 0, 1, 1, 0, 0, 1])
    """
    return order.argsort() // run % count


def given_folds(labels: np.ndarray) -> Indices:
    """Return the user's own labels as folds numbered from 0.

    Examples
    --------
    >>> given_folds(np.array(["b", "a", "b"]))
    array([0, 1, 0])
    """
    folds, distinct = pd.factorize(labels)
    if len(distinct) < 2:
        raise InputError(
            "folds must have at least two distinct labels, so that one part of the "
            "rows can be held out while the rest are fitted."
        )
    return folds
