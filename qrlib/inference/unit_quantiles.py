"""The average of many units' quantiles, when each unit has only a few rows.

The sample quantile of a few values is biased, and averaging over units does not cure
that. But some other averages of sorted values have no bias however few the values are:
the probability-weighted moments, from which L-moments are made. They fix a polynomial
in a normal score, which stands in for the errors' quantile function. A simulated panel
shows how far sample quantiles miss under that polynomial, and that much is taken off.
In long units it is next to nothing, so there the polynomial hardly matters.
"""

from collections.abc import Iterable

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.special import ndtri

from qrlib.inference.persistence import Persistence
from qrlib.validation import Floats, Indices

# Both were chosen by simulation: less leaves a bias, and more adds noise.
_MOST_MOMENTS, _MOST_RESTORED = 5, 2
# The simulated panel has this many rows for each real one, and at least so many.
_SIMULATED, _FEWEST_SIMULATED = 2, 40_000
# A residual is cut off at this multiple of a size that the given share stay within.
_WILD, _TAME = 3.0, 0.99
_ROUNDING = 1e-9


class UnitQuantiles:
    """Estimates of each unit's quantiles, whose average is nearly free of bias.

    Parameters
    ----------
    units : ndarray of int
        Each row's unit, counted from 0.
    weights, taus : ndarray
    persistence : Persistence or None
        That of the errors, if they are not independent.

    Examples
    --------
    The largest of four normal values averages 1.03, but the 0.9 quantile is 1.28.

    >>> values = np.random.default_rng(0).normal(size=(80_000, 1))
    >>> short = UnitQuantiles(np.arange(80_000) // 4, np.ones(80_000), [0.9], None)
    >>> print(short.of(values).mean().round(1))
    1.3
    """

    def __init__(
        self,
        units: Indices,
        weights: Floats,
        taus: Iterable[float],
        persistence: Persistence | None,
    ) -> None:
        totals = np.bincount(units, weights)
        self._shares = shares = weights / totals[units]
        self._groups = _rows_by_size(units)
        # A unit shows as many moments as it has rows. Half of the units must show all.
        sizes = np.rint(1 / np.bincount(units, shares**2) + _ROUNDING).astype(int)
        counted = np.bincount(sizes, totals * (sizes > 1)).cumsum()
        half = counted[-1] * (0.5 - _ROUNDING)
        count = int(np.clip(counted.searchsorted(half), 1, _MOST_MOMENTS))

        self._taus = list(taus)
        levels = [*self._taus, *(1 - tau for tau in self._taus)]
        # What the sample quantiles and the moments make of each term of the polynomial.
        found = np.zeros((len(levels) + count, count))
        for rows in self._groups:
            masses, size = totals[units[rows[:, 0]]] / totals.sum(), rows.shape[1]
            wanted = max(_SIMULATED * len(units), _FEWEST_SIMULATED) * masses.sum()
            many, rng = int(wanted / size + _ROUNDING) + 1, np.random.default_rng(size)
            terms = _terms_by_rank(many, size, count, persistence, rng)
            drawn = _drawn(shares[rows], masses, many, rng)
            by_rank = [_sample_quantile(drawn, tau) for tau in levels]
            by_rank += _moments(drawn, count)
            found += masses.sum() * np.mean(by_rank, axis=1) @ terms

        # Errors that persist show term j shrunk by about the j-th power of `shown`. To
        # restore that in full would magnify the noise, and any flaw in their model.
        powers = (np.arange(count) - _MOST_RESTORED).clip(0)
        kept = (persistence.shown if persistence else 1.0) ** powers
        biases = found[:-count] - hermevander(ndtri(levels), count - 1) * kept
        # The mix of the moments that equals a level's bias, whatever the polynomial.
        mixes = np.linalg.solve(found[-count:].T, biases.T).T
        self._mixes = mixes.reshape(2, -1, count).swapaxes(0, 1)  # at tau and 1 - tau

    def of(self, resid: Floats) -> Floats:
        """Return the quantile of each row's unit, given a column for each level."""
        found = np.empty(resid.shape)
        for k, (tau, mixes) in enumerate(zip(self._taus, self._mixes, strict=True)):
            column = tamed(resid[:, k])
            for rows in self._groups:
                rows = np.take_along_axis(rows, column[rows].argsort(), axis=1)
                shares = self._shares[rows]
                shares = shares[:1] if _is_even(shares) else shares
                # If weights go with the spread, the moments favour one end. So they
                # are taken from both.
                upper, lower = (
                    np.tensordot(mix, _moments(each, len(mix)), axes=1)
                    for mix, each in zip(mixes, (shares, shares[:, ::-1]), strict=True)
                )
                bias = (upper + lower[:, ::-1]) / 2
                parts = (_sample_quantile(shares, tau) - bias) * column[rows]
                found[rows, k] = parts.sum(axis=1, keepdims=True)
        return found


def tamed(resid: Floats) -> Floats:
    """Return the residuals with wild ones cut off, so that none can rule a mean."""
    limit = _WILD * np.quantile(np.abs(resid), _TAME, method="lower")
    return resid.clip(-limit, limit) if limit else resid


def _rows_by_size(units: Indices) -> list[Indices]:
    """Return a table of row numbers for each size of unit, with a line a unit."""
    order, sizes = units.argsort(kind="stable"), np.bincount(units)
    starts = sizes.cumsum() - sizes
    return [order[starts[sizes == n, None] + np.arange(n)] for n in np.unique(sizes)]


def _is_even(shares: Floats) -> bool:
    """Return whether all `shares` are alike, so that one unit's stand for all."""
    return bool(np.ptp(shares) <= _ROUNDING * shares.max())


def _drawn(
    shares: Floats, masses: Floats, many: int, rng: np.random.Generator
) -> Floats:
    """Return the `shares` of `many` simulated units, in order of rank."""
    if _is_even(shares):
        return shares[:1]
    order = np.lexsort((masses, np.sum(shares**2, axis=1).round(12)))
    cumulative = masses[order].cumsum() / masses.sum()
    chosen = order[cumulative.searchsorted((np.arange(many) + rng.random()) / many)]
    return rng.permuted(np.sort(shares[chosen]), axis=1)


def _terms_by_rank(
    units: int,
    size: int,
    count: int,
    persistence: Persistence | None,
    rng: np.random.Generator,
) -> Floats:
    """Return the mean of the polynomial's terms at each rank of a normal sample."""
    if persistence is None:
        draws = rng.standard_normal((units, size))
    else:
        draws = persistence.simulate(units, size, rng)
    terms = hermevander(np.sort(draws), count - 1).mean(axis=0)
    # Two facts cut the noise: the normal is symmetric, and Hermite's terms average 0.
    terms = (terms + terms[::-1] * (-1) ** np.arange(count)) / 2
    terms[:, 1:] -= terms[:, 1:].mean(axis=0)
    return terms


def _effective_sizes(shares: Floats) -> Floats:
    """Return the rows that each unit has in effect: uneven weights leave it fewer."""
    return 1 / np.sum(shares**2, axis=1, keepdims=True)


def _sample_quantile(shares: Floats, tau: float) -> Floats:
    """Return the weight that a sample quantile gives each of a unit's sorted rows."""
    sizes = _effective_sizes(shares)
    start = np.clip(tau * sizes - 0.5, 0, sizes - 1)
    return np.diff((shares.cumsum(axis=1) * sizes - start).clip(0, 1), prepend=0)


def _moments(shares: Floats, count: int) -> list[Floats]:
    """Return the same for each of `count` moments; too short a unit has none.

    Moment ``r`` is the mean of the largest among ``r + 1`` of the unit's values. Each
    such set counts by the product of its shares.
    """
    is_long = _effective_sizes(shares) + _ROUNDING > count - 0.5
    found, sets_below = [], 1.0 * is_long
    for _ in range(count):
        sets = shares * sets_below  # those in which the row is the largest
        found.append(sets / np.where(is_long, sets.sum(axis=1, keepdims=True), 1))
        sets_below = sets.cumsum(axis=1) - sets
    return found
