"""The squared changes in a unit's residuals, over one period, two periods and more.

A row with a wide spread swells every change that it takes part in, and the longest lags
all take in a first or a last row. That would pass for errors that persist. So the
squared changes are regressed on an effect for each row, as well as on their lags. The
rows' effects add up to zero in a unit, and are taken out here in closed form.
"""

from collections.abc import Iterator

import numpy as np

from qrlib.codes import levels_and_codes
from qrlib.validation import Floats, Indices

_LONGEST_RUN = 30  # a longer unit is cut into runs, which bounds the work for each row


class Changes:
    """Sums of squared changes at each lag, less the rows' effects.

    Parameters
    ----------
    units : ndarray of int
        Each row's unit. The rows are in order of unit, and then of period.
    resid, weights : ndarray
        A unit counts by the mean of its weights.

    Attributes
    ----------
    lags, squares, pairs : ndarray
        The sums, in arbitrary units, and the weight of the pairs of rows in each.
    expected : ndarray
        The matrix that turns the mean squared change at each lag into those sums.

    Examples
    --------
    One wide row leaves every lag alike.

    >>> found = Changes(np.zeros(4, int), np.array([0.0, 0, 0, 1]), np.ones(4))
    >>> (found.squares / found.pairs).round(9)
    array([0.5, 0.5, 0.5])
    """

    def __init__(self, units: Indices, resid: Floats, weights: Floats) -> None:
        sizes = _run_sizes(units)
        self._starts, self.lags = sizes.cumsum() - sizes, np.arange(1, sizes.max())
        self._sizes, self._kinds = levels_and_codes(sizes)
        self._counted = np.add.reduceat(weights / weights.max(), self._starts) / sizes
        self._by_run = np.zeros((len(self.lags), len(sizes)))
        for n, runs, table in self._tables(resid / (np.abs(resid).max() or 1)):
            sums = [np.square(table[k:] - table[:-k]).sum(axis=0) for k in range(1, n)]
            # A row's squared changes add up to a constant plus n times its own square.
            by_row = n * (table - table.mean(axis=0)) ** 2
            self._by_run[: n - 1, runs] = sums - self._taken(n, by_row)[: n - 1]
        self.squares = self._by_run @ self._counted
        self._by_size = np.array([self._sums(np.ones((n, n))) for n in self._sizes])
        totals = np.bincount(self._kinds, self._counted)
        self.expected = np.tensordot(totals, self._by_size, 1)
        self.pairs = self.expected.sum(axis=1)

    def _tables(self, values: Floats) -> Iterator[tuple[int, Indices, Floats]]:
        """Yield each size, the runs of that size, and their values in a column each."""
        for kind, n in enumerate(self._sizes):
            if n > 1:
                runs = np.flatnonzero(self._kinds == kind)
                yield n, runs, values[self._starts[runs] + np.arange(n)[:, None]]

    def _taken(self, n: int, by_row: Floats) -> Floats:
        """Return what the effects of `n` rows take of each lag, given their sums."""
        place, lags = np.arange(n), self.lags[:, None]
        partners = 1.0 * (place >= lags) + (place + lags < n)
        return (partners - partners.mean(axis=1)[:, None]) @ by_row / max(n - 2, 1)

    def _sums(self, products: Floats) -> Floats:
        """Return `expected` for one run, whose pairs count by their `products`."""
        n = len(products)
        apart = np.abs(np.subtract.outer(np.arange(n), np.arange(n)))
        by_row = np.sum(products[..., None] * (apart[..., None] == self.lags), axis=1)
        return np.diag(by_row.sum(axis=0) / 2) - self._taken(n, by_row)

    def misses(self, fitted: Floats) -> Floats:
        """Return each run's sums less what a `fitted` mean at each lag foresees."""
        foreseen = (self._by_size @ fitted)[self._kinds]
        return (self._by_run.T - foreseen) * self._counted[:, None]

    def disguised(self, correlations: Floats, scales: Floats) -> Floats:
        """Return what rows of `correlations` pass for, if the errors have `scales`."""
        found = np.zeros(self.expected.shape)
        for _, runs, table in self._tables(scales):
            counted = self._counted[runs] / np.mean(table**2, axis=0)
            found += self._sums(table * counted @ table.T)
        return correlations @ np.linalg.lstsq(self.expected, found)[0].T


def _run_sizes(units: Indices) -> Indices:
    """Return the sizes of the units, with each long one cut into runs of like size."""
    sizes = np.diff(np.flatnonzero(np.diff(units, prepend=-1)), append=len(units))
    runs = -(-sizes // _LONGEST_RUN)
    place = np.arange(runs.sum()) - np.repeat(runs.cumsum() - runs, runs)
    return (np.repeat(sizes, runs) + place) // np.repeat(runs, runs)
